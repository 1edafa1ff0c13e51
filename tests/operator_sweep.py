"""Runs an operator's case at an opset, in each type that both its schema and docs/operators.md allow."""

import re
import warnings
from contextlib import suppress
from functools import cache
from string import Template
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper, parser
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi import onnxruntime_pybind11_state as runtime_api

from gcompute import Model, reference
from gcompute.core import dtypes
from gcompute.engine.operators import OPERATORS
from gcompute.engine.registry import EVERYTHING, NEWEST_OPSET, OLDEST_OPSET, REALS
from gcompute.onnx.fallback import as_declared, plain_session
from gcompute.onnx.loading import version_of
from tests.operator_cases import CASES, FOR_ANY_TYPE

TOLERANCES = reference.TOLERANCES | {"float32": 1e-5, "float64": 1e-5}  # any other type is exact
# ONNX has withdrawn the other versions of these, or cannot infer their types. The table leaves out Scan's first.
_FIRST = {"GroupNormalization": 21, "Compress": 11, "Scan": 9}
_LAST = {"Upsample": 9, "Scatter": 10}
_SAME_SINCE = {"HammingWindow": 29, "QuantizeLinear": 23}  # their results changed then; no other's has since 20
_LACKS = (
    runtime_api.NotImplemented,
    runtime_api.Fail,
    runtime_api.InvalidGraph,
    runtime_api.RuntimeException,
    RuntimeError,
)


class Signature(NamedTuple):
    """What ONNX's schemas and ONNX Runtime's both say."""

    inputs: list[tuple[str, str]]  # the name of each, and of its type parameter
    outputs: list[str]  # the type parameter of each
    types: dict[str, list[str]]  # that each parameter allows, as ONNX writes them
    attributes: set[str]


@cache
def signature(op, opset):
    if version_of(op, opset):
        schema = onnx.defs.get_schema(op, opset)
        inputs = [(formal.name, formal.type_str) for formal in schema.inputs]
        outputs = [formal.type_str for formal in schema.outputs]
    else:
        first = (schema for schema in runtime_api.get_all_operator_schema() if schema.since_version == 1)
        schema = next(schema for schema in first if f"{schema.domain}::{schema.name}".removeprefix("::") == op)
        inputs = [(formal.name, formal.typeStr) for formal in schema.inputs]
        outputs = [formal.typeStr for formal in schema.outputs]
    types = {constraint.type_param_str: constraint.allowed_type_strs for constraint in schema.type_constraints}
    return Signature(inputs, outputs, types, set(schema.attributes))


def opsets_of(op):
    every = range(_FIRST.get(op, OLDEST_OPSET), _LAST.get(op, NEWEST_OPSET) + 1)
    if "::" in op:
        return [21]  # their own domain has one version, whatever this is
    return [opset for opset in every if version_of(op, opset) or op.endswith("LayerNormalization")]  # ONNX Runtime's


def _in_onnx(dtype):
    return TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(np.dtype(dtype))).lower()


def _claimed(op, allowed):
    """Those of a type parameter's types that the table has."""
    names = {re.findall(r"\w+", text)[-1] for text in allowed}
    return [dtype for dtype in (OPERATORS[op].types if op in OPERATORS else EVERYTHING) if _in_onnx(dtype) in names]


def _converted(array, dtype, signed=True):
    """Floats become integers by rounding away from zero, so that none is a divisor of 0."""
    array, dtype = np.asarray(array), np.dtype(dtype)
    if dtype.name == "bool":
        return array > 0
    if dtype.name in dtypes.SMALL_FLOATS and array.dtype.itemsize == 1:  # quantised, with a zero point that must be 0
        return (array / 16 if array.ndim else np.zeros(())).astype(dtype)
    if array.dtype.kind != "f" or not dtypes.is_integer(dtype):
        return array.astype(dtype)
    low, high = dtypes.limits_of(dtype)
    whole = np.ceil(np.abs(array)) * (np.sign(array) if low and signed else 1)
    return np.asarray(whole.clip(low, high)).astype(dtype)


def _with_parameter(op, opset, described, parameter, dtype):
    """With the inputs of one type parameter in another type."""
    formals = signature(op, opset).inputs
    alike = {name for name, kind in formals if kind == parameter}
    inputs = [
        _converted(x, dtype, op != "Pow") if formals[min(i, len(formals) - 1)][0] in alike else x
        for i, x in enumerate(described.inputs)
    ]
    settings = {name: _converted(x, dtype) if name in alike else x for name, x in described.settings.items()}
    return described._replace(inputs=inputs, settings=settings)


def _with_inputs(described, old, new):
    return described._replace(inputs=[_converted(x, new) if x.dtype == old else x for x in described.inputs])


def in_every_type(op, opset):
    """Its case with one type parameter changed at a time, by a label for each."""
    described, (formals, _, types, _) = FOR_ANY_TYPE.get(op, CASES[op]), signature(op, opset)
    if described.text:
        allowed = [text for texts in types.values() for text in texts]
        return {dtype: _with_inputs(described, "float32", dtype) for dtype in _claimed(op, allowed)}
    if op == "com.microsoft::QLinearConcat":  # its schema cannot say which of its inputs are alike
        return {dtype: _with_inputs(described, "uint8", dtype) for dtype in ("int8", "uint8")}
    given = {kind for i, (name, kind) in enumerate(formals) if i < len(described.inputs) or name in described.settings}
    found = {}
    for parameter in sorted(given & set(types)):
        for dtype in _claimed(op, types[parameter]):
            found[f"{parameter}={dtype}"] = _with_parameter(op, opset, described, parameter, dtype)
    if op == "BitCast":
        return {label: _as_other_bits(retyped) for label, retyped in found.items()}
    return found or {"its fixed types": described}


def _as_other_bits(described):
    """To float32 from int32, and from any other type to integers of its width and the other sign."""
    source = described.inputs[0].dtype
    target = "float32" if source == "int32" else f"{'i' if source.kind == 'u' else 'u'}{source.itemsize}"
    inputs = [CASES["BitCast"].inputs[0].view("int32")] if source == "int32" else described.inputs
    return described._replace(inputs=inputs, settings={"to": helper.np_dtype_to_tensor_dtype(np.dtype(target))})


def _nodes(op, opset, described):
    """With the arrays that they read, by name."""
    inputs, settings, outputs, text = described
    arrays = {f"in{i}": np.asarray(array) for i, array in enumerate(inputs)}
    if text:
        code = helper.np_dtype_to_tensor_dtype(inputs[0].dtype)
        filled = Template(text).substitute(T=_in_onnx(inputs[0].dtype), code=code)
        return parser.parse_graph(f"case () => () {{ {filled} }}").node, arrays
    formals, _, _, known = signature(op, opset)
    names = [*arrays, *(name * (name in settings) for name, _ in formals[len(inputs) :])]
    arrays |= {name: np.asarray(settings[name]) for name in names if name in settings}
    while not names[-1]:
        names.pop()
    attributes = {name: x.tolist() if hasattr(x, "tolist") else x for name, x in settings.items() if name in known}
    domain, _, name = op.rpartition("::")
    return [helper.make_node(name, names, [f"out{i}" for i in range(outputs)], domain=domain, **attributes)], arrays


def build(op, opset, described, fed):
    """A model and its inputs. `fed` says which of the arrays are those: "none", the "first" or "all"."""
    nodes, arrays = _nodes(op, opset, described)
    feeds = {name: arrays.pop(name) for name in list(arrays)[: {"none": 0, "first": 1, "all": None}[fed]]}
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(f"out{i}") for i in range(described.outputs)]
    constants = [numpy_helper.from_array(np.asarray(x, order="C"), name) for name, x in arrays.items()]
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    proto = helper.make_model(
        helper.make_graph(nodes, op, inputs, outputs, constants), opset_imports=imports, ir_version=13
    )
    return onnx.shape_inference.infer_shapes(proto), feeds


def _by_onnx_runtime(op, opset, described):
    """At the newest opset up to this that it has the operator in. None if it lacks a type, or its Python does."""
    oldest = min(opset, _SAME_SINCE.get(op, 20))
    for older in (n for n in reversed(opsets_of(op)) if oldest <= n <= opset):
        with suppress(*_LACKS):
            return plain_session(build(op, older, described, "none")[0]).run(None, {})
    return None


def _real(integers, scale, zero):
    return (integers.astype(float) - zero.astype(float)) * scale.astype(float)


def _quantised(real, scale, zero):
    shifted = real / scale.astype(float) + zero.astype(float)
    if not dtypes.is_integer(zero.dtype):
        return numpy_helper.saturate_cast(shifted, zero.dtype)
    return np.rint(shifted).clip(*dtypes.limits_of(zero.dtype)).astype(zero.dtype)


def _qgemm(a, a_scale, a_zero, b, b_scale, b_zero, bias, scale, zero, alpha):
    real = _real(a, a_scale, a_zero) @ _real(b, b_scale, b_zero) + bias * a_scale * b_scale
    return _quantised(alpha * real, scale, zero)


def _matmul_integer_to_float(a, b, a_scale, b_scale, a_zero, b_zero, bias):
    return _real(a, a_scale, a_zero) @ _real(b, b_scale, b_zero) + bias


# For types that neither ONNX Runtime nor ONNX's reference has these in.
_IN_NUMPY = {
    "QLinearMatMul": lambda *inputs: _quantised(_real(*inputs[:3]) @ _real(*inputs[3:6]), *inputs[6:]),
    "com.microsoft::MatMulIntegerToFloat": _matmul_integer_to_float,
    "com.microsoft::QGemm": _qgemm,
    "com.microsoft::QuantizeLinear": _quantised,
}


def _by_definition(op, opset, described):
    if op in _IN_NUMPY:
        return [_IN_NUMPY[op](*described.inputs, **described.settings)]
    with warnings.catch_warnings(action="ignore"):
        return ReferenceEvaluator(build(op, opset, described, "none")[0]).run(None, {})


def _in_float32(op, described):
    """With its floats in float32; and its elements of any type, if it only moves them."""
    moved = [described.inputs[0].dtype.name] if described.text or op in ("Resize", "Upsample") else []

    def widened(x):
        is_array = isinstance(x, np.ndarray | np.generic)
        return x.astype(np.float32) if is_array and x.dtype.name in (*REALS, *moved) else x

    settings = {name: widened(x) for name, x in described.settings.items()}
    if op == "QuantizeLinear" and (scale := described.inputs[1].dtype).name in REALS:
        settings["precision"] = helper.np_dtype_to_tensor_dtype(scale)
    return described._replace(inputs=list(map(widened, described.inputs)), settings=settings)


def _result_types(op, opset, described):
    """As ONNX infers them, or else those of the inputs with the same type parameter. None where neither tells."""
    formals, results, *_ = signature(op, opset)
    given = {kind: x.dtype for (_, kind), x in zip(formals, described.inputs, strict=False)}
    inferred = [value.type.tensor_type.elem_type for value in build(op, opset, described, "none")[0].graph.output]
    return [helper.tensor_dtype_to_np_dtype(code) if code else given.get(results[0]) for code in inferred]


def expected(op, opset, described):
    """By ONNX Runtime; where that lacks a type, in float32 and then rounded; failing both, by the definition."""
    widened = _in_float32(op, described)
    results = (
        _by_onnx_runtime(op, opset, described)
        or _by_onnx_runtime(op, opset, widened)
        or _by_definition(op, opset, widened)
    )
    return [
        as_declared(np.asarray(result), dtype).astype(dtype or result.dtype)
        for result, dtype in zip(results, _result_types(op, opset, described), strict=True)
    ]


def check(device, op, opset, described, feeding=("first", "none")):
    wanted = expected(op, opset, described)
    arrays = [x for x in (*described.inputs, *described.settings.values()) if isinstance(x, np.ndarray)]
    consent = "float32" if any(x.dtype == np.float64 for x in arrays) else None
    for fed in feeding:
        proto, feeds = build(op, opset, described, fed)
        for result, array in zip(Model(proto, device, consent).run(feeds).values(), wanted, strict=True):
            where = f"{op} at opset {opset}, with {fed} of its inputs fed"
            assert (result.dtype, result.shape) == (array.dtype, array.shape), f"{where}: {result.dtype} {result.shape}"
            if dtypes.is_integer(array.dtype):
                assert result.tolist() == array.tolist(), where
            else:
                assert reference.error(result, array) <= TOLERANCES.get(array.dtype.name, 0), where
