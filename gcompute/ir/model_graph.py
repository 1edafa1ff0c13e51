"""A model as plain data: all that the engine gets from a file, whatever its format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gcompute.ir.nodes import Node


class Declaration(NamedTuple):
    """What a file says of one of the model's inputs or outputs."""

    kind: str  # "tensor", or another such as "sequence"
    shape: tuple[int | str, ...] | None  # a name stands for any size, and None for any rank


@dataclass(frozen=True, eq=False)
class ModelGraph:
    """The operators are ONNX's. No two values have one name, even in different subgraphs."""

    nodes: Sequence[Node]  # in running order
    weights: Mapping[str, np.ndarray]
    inputs: Mapping[str, Declaration]
    outputs: Mapping[str, Declaration]
    dtypes: Mapping[str, np.dtype]  # of the values whose type is known
    metadata: Mapping[str, str] = field(default_factory=dict)
    files: Sequence[Path] = ()  # those that it was read from
    unsupported_versions: Mapping[Node, str] = field(default_factory=dict)  # why such a node cannot run
