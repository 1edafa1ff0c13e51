"""Specialises a network to one set of input shapes: it traces, and then lowers. Neither step needs a device."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gcompute.compiler.lower import Lowered, Options, lower
from gcompute.compiler.selection import ChoiceHistory
from gcompute.core import UnsupportedError, View
from gcompute.engine.breaks import Continuation, Readings
from gcompute.engine.inputs import Feed
from gcompute.engine.network import Network
from gcompute.engine.traced import TracedGraph
from gcompute.engine.tracing import Unfinished
from gcompute.engine.values import graph_break_for, sizes_in
from gcompute.ir.lowering.int64 import Int64
from gcompute.kernels.profile import Profile


class Request(NamedTuple):
    """All that decides a plan."""

    feeds: tuple[Feed, ...]  # in the order of the model's inputs
    names: tuple[str, ...]
    to_host: bool = True  # the outputs are copied to the host
    to_tensors: bool = False  # they are left in tensors
    after: Continuation | None = None  # the plan goes on from this graph break
    readings: Readings = ()


@dataclass
class Specialiser:
    network: Network
    dtype: np.dtype | None = None  # what floats are stored in; None follows the file
    fast_math: bool = False
    # What earlier plans and runs have found.
    out_of_range: set[str] = field(default_factory=set)  # values that need float32's range
    failed_guards: set[str] = field(default_factory=set)  # values that must be traced for their exact sizes
    choices: ChoiceHistory = field(default_factory=ChoiceHistory)

    def trace(self, request: Request) -> TracedGraph:
        """The whole model, or the part after a graph break. It ends at the next break, if there is one."""
        traced, after = TracedGraph(self.network, self.dtype), request.after
        if after:
            traced.resume(after, request.readings)
        for name, feed in request.readings if after else zip(self.network.inputs, request.feeds, strict=True):
            if isinstance(feed, Feed):
                traced.upload(name, feed)

        unfinished = traced.trace(after.nodes if after else self.network.schedule(request.names), self.failed_guards)
        if request.to_tensors and not unfinished:
            unfinished = _break_for_sizes(traced, request.names)
        if unfinished:
            traced.end_with_break(unfinished, request.names)
            return traced

        if request.to_host:
            for name in request.names:
                traced.download(name)
        if request.to_tensors:
            only_for_host = np.ndarray | Int64 if request.to_host else np.ndarray
            for name in request.names:
                if not isinstance(traced.values[name], only_for_host):
                    traced.leave_in_place(name)
        return traced

    def trace_in_place(self, sources: Mapping[str, View | np.ndarray], names: tuple[str, ...]) -> TracedGraph:
        """The whole model from tensors to tensors, as `Infer` runs it."""
        traced = TracedGraph(self.network, self.dtype)
        for name, source in sources.items():
            traced.read_in_place(name, source)
        unfinished = traced.trace(self.network.schedule(names), self.failed_guards) or _break_for_sizes(traced, names)
        if unfinished:
            cause = unfinished.cause
            raise UnsupportedError(f"Infer never waits, but the host must read {cause} in mid-run; use Model.run")
        for name in names:
            traced.leave_copy(name)
        return traced

    def lower(
        self,
        traced: TracedGraph,
        profile: Profile,
        tuned: Mapping[str, str] | None = None,
        *,
        surveying: bool = False,
        latch_flags: bool = False,
    ) -> Lowered:
        options = Options(
            name=lambda values: f"{values[-1]} ({self.network.operators_of(values)})" if values else "",
            fast_math=self.fast_math,
            fuse_kernels=True,
            precision=traced.precision(profile, self.out_of_range, surveying),
            latch_flags=latch_flags,
            earlier_choices=self.choices,
        )
        return lower(traced.graph, traced.boundary, profile, options, tuned)


def _break_for_sizes(traced: TracedGraph, names: Iterable[str]) -> Unfinished | None:
    """A tensor has a static shape, so the host must first read any dynamic sizes that the results have."""
    results = [traced.values[name] for name in names]
    return Unfinished(graph_break_for(*results), ()) if any(sizes_in(results)) else None
