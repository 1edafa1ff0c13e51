"""The message for the parts of a model that cannot run."""

from collections import defaultdict
from collections.abc import Mapping

from gcompute.core.errors import UnsupportedError
from gcompute.ir.nodes import Node


def in_words(dtype_name: str) -> str:
    return {"object": "string"}.get(dtype_name, dtype_name)


def refuse(faults: Mapping[Node, str]) -> None:
    """One line for each operator and reason."""
    groups: dict[tuple[str, str], list[Node]] = defaultdict(list)
    for node, reason in faults.items():
        groups[(node.parts or [node])[-1].op_type, reason].append(node)
    lines = [
        f"\n  {first}{f' and {len(others)} more ({len(others) + 1} nodes)' if others else ''}: {reason}"
        for (_, reason), (first, *others) in groups.items()
    ]
    if lines:
        advice = "Model(..., fallback=True) runs them on the CPU; outputs= can ask for values that come before them"
        raise UnsupportedError(f"the model has parts that are not supported:{''.join(lines)}\n{advice}")
