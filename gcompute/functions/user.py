"""Functions made from the user's own GLSL."""

from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any, ClassVar

from numpy.typing import DTypeLike

from gcompute.core import View, dtypes
from gcompute.core import expressions as ex
from gcompute.core.user_code import Elementwise, Kernel, Sizing, Source, names_of
from gcompute.functions.base import Function, Setup
from gcompute.ir.lowering import user
from gcompute.runtime.device import Tensor


def _operands(names: tuple[str, ...], given: tuple[Any, ...], named: Mapping[str, Any]) -> tuple[Setup, list[Any]]:
    """A Python number stays one, and an array is a constant."""
    if len(given) > len(names) or set(named) != set(names[len(given) :]):
        raise TypeError(f"configure takes the inputs {', '.join(names)}; got {len(given)} and {list(named)}")
    values = [*given, *(named[name] for name in names[len(given) :])]
    setup = Setup.of_first(values, "one of the inputs")

    def operand(name: str, value: Any) -> View | int | float:
        if isinstance(value, Integral):
            return dtypes.convert(int(value), dtypes.INT32, name).item()
        if isinstance(value, Real):
            return float(value)
        value = value if isinstance(value, Tensor) else dtypes.as_numbers(value, name)
        return setup.operand(name, value, dtypes.working_dtype(value.dtype))

    return setup, [operand(*pair) for pair in zip(names, values, strict=True)]


class CustomElementwise(Function):
    definition: ClassVar[Elementwise]

    def configure(self, *inputs: Any, out: Tensor | None = None, variant: str | None = None, **named: Any) -> Tensor:
        """The inputs broadcast together. The first Tensor gives the result its layout, and its dtype if that suits."""
        setup, operands = _operands(self.definition.inputs, inputs, named)
        result = self.definition.applied(operands)
        dtype = setup.dtype if ex.is_integer(result) == setup.is_integer else dtypes.FLOAT32
        return self._install(setup, result, out, variant, dtype)


class CustomKernel(Function):
    definition: ClassVar[Kernel]

    def configure(self, *inputs: Any, out: Any = None, variant: str | None = None, **named: Any) -> Any:
        """Returns its output, or a tuple of them. `out` is the same."""
        kernel = self.definition
        setup, operands = _operands(kernel.inputs, inputs, named)
        given = out if isinstance(out, tuple | list) else [out] * (len(kernel.outputs) if out is None else 1)
        if len(given) != len(kernel.outputs) or (out is not None and len(set(map(id, given))) < len(given)):
            raise ValueError(f"out must be a tensor of its own for each of {', '.join(kernel.outputs)}")
        shapes = user.shapes(kernel, operands)
        outputs = [setup.output(*pair, kernel.dtype or setup.dtype) for pair in zip(given, shapes, strict=True)]
        targets = [tensor.view for tensor in outputs]
        for target, result in zip(targets, user.run(setup, kernel, operands, targets), strict=True):
            if result != target:
                setup.write(target, result)
        self._compile(setup, outputs, variant)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


def custom_elementwise(
    expression: str, inputs: str | Iterable[str] = "x", *, name: str = "Elementwise"
) -> type[CustomElementwise]:
    """A class of functions for a GLSL expression of scalars, such as `custom_elementwise("a * sin(b)", "a b")`.

    It can also be an `activation`, or one of a Model's `operators`; there it fuses into the kernel before it.
    """
    definition = Elementwise(Source.of(expression), names_of(inputs, "inputs"))
    return type(name, (CustomElementwise,), {"definition": definition})


def custom_kernel(
    source: str,
    inputs: str | Iterable[str] = "x",
    outputs: str | Mapping[str, Sizing] = "y",
    *,
    grid: Sizing = None,
    dtype: DTypeLike | None = None,
    name: str = "Kernel",
) -> type[CustomKernel]:
    """A class of functions for GLSL that defines `void compute(int i, ...)`, to be called at each point of a grid.

    It reads an input `x` as `x(i, ...)`, finds its sizes in `x_shape`, and writes `y` by `set_y(i, ..., value)`.
    A shape, or the grid, may be a function of the inputs. Left out, an output has the first tensor's shape and dtype,
    and the grid is the first output's shape.
    """
    text, given, made = Source.of(source), names_of(inputs, "inputs"), names_of(outputs, "outputs")
    names_of((*given, *made), "inputs and outputs")
    if text.axes is None:
        raise ValueError("the source must define void compute(...), with an int for each axis of the grid")
    sizings = dict(outputs) if isinstance(outputs, Mapping) else dict.fromkeys(made)
    definition = Kernel(text, given, sizings, grid, None if dtype is None else dtypes.as_dtype(dtype))
    return type(name, (CustomKernel,), {"definition": definition})
