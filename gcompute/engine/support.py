"""Which nodes the device can run, and the message for those that it cannot."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from gcompute.core import UnsupportedError
from gcompute.core.dtypes import name_of
from gcompute.engine.registry import EVERYTHING, Operator
from gcompute.ir.nodes import Node


def dtype_in_words(dtype: np.dtype) -> str:
    return "string" if dtype.kind == "O" else name_of(dtype)


def unsupported_features(node: Node, operator: Operator, dtypes: Mapping[str, np.dtype]) -> Iterator[str]:
    for name, value in node.attributes.items():
        if name not in operator.attributes:
            yield f"attribute {name} is not supported"
        elif (allowed := operator.attributes[name]) is not None and (np.ndim(value) or value not in allowed):
            yield f"{name}={value!r} is not supported"
    if operator.outputs and any(node.outputs[operator.outputs :]):
        yield f"only its first {'output is' if operator.outputs == 1 else 'outputs are'} supported"
    if not node.bodies:
        for i, name in enumerate(node.inputs):
            if i not in operator.static and name in dtypes and name_of(dtypes[name]) not in operator.types:
                yield f"{dtype_in_words(dtypes[name])} inputs are not supported"
    for name in node.outputs:
        if name in dtypes and name_of(dtypes[name]) not in EVERYTHING:
            yield f"{dtype_in_words(dtypes[name])} results are not supported"


def refuse(reasons: Mapping[Node, str]) -> None:
    """Raise if there are any, with one line for each operator and reason."""
    groups: dict[tuple[str, str], list[Node]] = defaultdict(list)
    for node, reason in reasons.items():
        groups[(node.parts or [node])[-1].op_type, reason].append(node)
    lines = [
        f"\n  {first}{f' and {len(others)} more ({len(others) + 1} nodes)' if others else ''}: {reason}"
        for (_, reason), (first, *others) in groups.items()
    ]
    if lines:
        advice = "Model(..., fallback=True) runs them on the CPU; outputs= can ask for values that come before them"
        raise UnsupportedError(f"the model has parts that are not supported:{''.join(lines)}\n{advice}")
