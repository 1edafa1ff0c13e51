"""A model's ops for one set of input shapes, and the ways in which values enter and leave them."""

from collections import ChainMap
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gcompute.compiler.lower import Boundary
from gcompute.core import FLOAT16, INT32, INT64, Storage, UnsupportedError, View, dtypes
from gcompute.core import expressions as ex
from gcompute.core.dtypes import DTYPES, name_of
from gcompute.core.views import channel_order
from gcompute.engine.breaks import Continuation, Readings
from gcompute.engine.inputs import Feed, Input
from gcompute.engine.network import Network
from gcompute.engine.tracing import Tracer, Unfinished
from gcompute.engine.values import Padded, Sizes, map_views, views_in
from gcompute.ir.graph import Graph
from gcompute.ir.lowering import int64
from gcompute.ir.lowering.int64 import Int64
from gcompute.ir.nodes import Node
from gcompute.ir.ops import Convolution
from gcompute.ir.ops.base import storages_read
from gcompute.kernels.profile import Profile
from gcompute.passes.ops.precision import Precision


class Download(NamedTuple):
    """A value as it reaches the host: one dense array, or the two halves of 64-bit integers."""

    parts: tuple[View, ...]
    dtype: np.dtype
    lengths: tuple[View | None, ...] = ()  # of a padded tensor's axes


class TracedGraph:
    """It is built in three steps: add the inputs, `trace`, and add the outputs."""

    def __init__(self, network: Network, dtype: np.dtype | None) -> None:
        self.network, self.graph = network, Graph()
        self._dtype = dtype  # what floats are stored in; None follows the file
        self.traced: dict[str, Any] = {}
        self.values: Mapping[str, Any] = ChainMap(self.traced, network.constants.arrays)

        self.feeds: dict[str, Feed] = {}
        self.uploads: dict[str, View] = {}
        self.downloads: dict[Hashable, Any] = {}  # each is an array, a Download, None, or a list of these
        self.results: dict[str, View] = {}  # to be left in tensors
        self.continuation: Continuation | None = None

        self._tensor_inputs: list[View] = []
        self._downloaded: list[View] = []
        self._inputs: dict[str, View] = {}  # as the nodes read them
        self._given: set[Storage] = set()  # not computed by a node
        self._leaving: set[Storage] = set()  # these stay in float32
        self.names: dict[Storage, str] = {}  # of the values that may be stored in 16 bits

    @property
    def boundary(self) -> Boundary:
        carried = self.continuation.carried if self.continuation else []
        outputs = [*self.results.values(), *carried]
        return Boundary(self._tensor_inputs, outputs, [*self.uploads.values()], self._downloaded)

    def upload(self, name: str, feed: Feed) -> None:
        """An input that is copied in for each run."""
        source = feed.source()
        self.feeds[name] = feed
        if views := views_in(source):
            self.uploads[name] = views[0]
        self.traced[name] = self._unpacked(name, source) if isinstance(source, View) else source

    def read_in_place(self, name: str, source: View | np.ndarray) -> None:
        """An input that stays in its tensor, or a static one."""
        self._tensor_inputs += views_in(source)
        self.traced[name] = self._unpacked(name, source) if isinstance(source, View) else source

    def resume(self, earlier: Continuation, readings: Readings) -> None:
        """Take up the values that were left at a graph break."""
        self.graph.known_bounds |= earlier.bounds
        self.traced |= earlier.values_given(readings)
        self._tensor_inputs += earlier.carried
        self._given |= {view.storage for view in earlier.carried}

    def _unpacked(self, name: str, source: View) -> View:
        """The input with its channels innermost, in a dtype that holds whatever the model may do to it."""
        spec = self.network.inputs.get(name) or Input(source.dtype, None, False, False)
        is_integer = dtypes.is_integer(spec.dtype)
        usable = source.dtype == (spec.dtype if is_integer else self._stored_as(name))
        dtype = source.dtype if usable else dtypes.working_dtype(spec.dtype)
        if is_integer:
            (low, high), (least, most) = dtypes.limits_of(spec.dtype), dtypes.limits_of(source.dtype)
            bounds = max(low, least), min(high, most)
            if bounds != (least, most):
                outside = ex.call("xor", source, ex.call("clip", source, *bounds))
                self.graph.assert_zero(outside, f"input {name!r} holds a value that does not fit {spec.dtype.name}")
        unpacked = View.new(source.shape, dtype, channel_order(source.rank, spec.channels_last))
        as_it_is = source.dtype == dtype and source.on(unpacked.storage) == unpacked
        self._inputs[name] = unpacked = source if as_it_is else self.graph.copy(source, unpacked)
        self._given.add(unpacked.storage)
        return self.graph.bounded(unpacked, *bounds) if is_integer else unpacked

    def trace(self, nodes: Sequence[Node], failed_guards: Collection[str] = ()) -> Unfinished | None:
        unfinished = Tracer(self.network, self.graph, self.traced, failed_guards).trace(nodes)
        self.graph.label = ()
        for name, value in self.traced.items():
            data = value.data if isinstance(value, Padded) else value
            if isinstance(data, View) and data.storage not in self._given:
                self.names.setdefault(data.storage, name)
        self._leaving |= {view.storage for name in self.network.outputs for view in views_in(self.traced.get(name))}
        return unfinished

    def end_with_break(self, unfinished: Unfinished, wanted: Iterable[str]) -> None:
        """Download what the host has to read, and carry over in tensors whatever the rest of the model needs."""
        cause, nodes = unfinished
        uploaded = {view.storage for view in self.uploads.values()}
        carried: dict[Storage, View] = {}

        def carry(view: View) -> View:
            storage = view.storage
            if view.is_constant or storage.counting:
                return view
            if storage not in carried:
                whole = View(storage, (storage.size,), (1,))
                in_scratch = storage in uploaded
                carried[storage] = self.graph.copy(whole, View.dense(whole.shape, whole.dtype)) if in_scratch else whole
            return view.on(carried[storage].storage)

        needed = dict.fromkeys((*wanted, *(name for node in nodes for name in node.inputs)))
        values = {name: map_views(self.traced[name], carry) for name in needed if name in self.traced}
        storages = {view.storage for view in carried.values()}
        bounds = {storage: known for storage in storages if (known := self.graph.known_bounds.get(storage))}
        self.continuation = Continuation(cause, nodes, values, [*carried.values()], bounds)
        self._leaving |= storages
        self.downloads |= {size: self._download(None, size.view) for size in cause.sizes}
        for name in cause.names:
            self.download(name)

    def download(self, name: str) -> None:
        self.downloads[name] = self._download(name, self.values[name])

    def _download(self, name: str | None, value: Any) -> Any:
        if isinstance(value, list):
            return [self._download(name, item) for item in value]
        if isinstance(value, np.ndarray | None):
            return value
        if isinstance(value, Sizes):
            value = value.on_device(self.graph)
        if isinstance(value, Padded):
            lengths = tuple(self.graph.dense(size.view, INT32) if size else None for size in value.lengths)
            self._downloaded += filter(None, lengths)
            return self._download(name, value.data)._replace(lengths=lengths)
        declared = self.network.dtypes.get(name or "")
        if isinstance(value, Int64):
            parts, dtype = [self.graph.dense(half, INT32) for half in value], declared or INT64
        else:
            dense = self.graph.dense(value, self._tensor_dtype(declared, value))
            parts, dtype = [self._copy_that_leaves(name, dense)], declared or dense.dtype
        self._downloaded += parts
        return Download(tuple(parts), dtype)

    def leave_in_place(self, name: str) -> None:
        """Leave a value in a tensor, as it is stored. It is copied only if that cannot be all of its storage."""
        value = self._in_32_bits(name)
        fresh = View.new(value.shape, ex.computed_in(value), value.order)
        whole = (value.on(fresh.storage), value.storage.size, value.dtype) == (fresh, fresh.storage.size, fresh.dtype)
        if whole and self._is_computed(value) and all(value.storage is not x.storage for x in self.results.values()):
            self.results[name] = value
            return
        self.graph.label = () if self._is_computed(value) else (name,)
        self.results[name] = self.graph.copy(value, fresh)
        self.names[fresh.storage] = name
        source = self.values[name]
        if not isinstance(source, View) or not self._is_computed(source) or source.storage in self._leaving:
            self._leaving.add(fresh.storage)

    def leave_copy(self, name: str) -> None:
        """Leave a value in a tensor whose dtype and layout do not depend on how the model stores it."""
        value = self._in_32_bits(name)
        dtype = self._tensor_dtype(self.network.dtypes.get(name), value)
        copy = self.graph.copy(value, View.new(value.shape, dtype, channel_order(value.rank)))
        self.results[name] = self._copy_that_leaves(name, copy)

    @staticmethod
    def _tensor_dtype(declared: np.dtype | None, value: View) -> np.dtype:
        return declared if declared and name_of(declared) in DTYPES else ex.computed_in(value)

    def _copy_that_leaves(self, name: str | None, copy: View) -> View:
        if name:
            self.names[copy.storage] = name
        self._leaving.add(copy.storage)
        return copy

    def _in_32_bits(self, name: str) -> View:
        value = self.values[name]
        if isinstance(value, list | None):
            raise UnsupportedError(f"{name!r} is a sequence or an optional, not a tensor; Model.run can give it")
        value = self.network.constants.on_device(name, value) if isinstance(value, np.ndarray) else value
        message = f"{name!r} holds an integer that does not fit int32, as a tensor's must; Model.run gives all its bits"
        return int64.narrowed(self.graph, value, message)

    def _is_computed(self, view: View) -> bool:
        return not view.is_constant and view.storage not in self._given

    def _stored_as(self, name: str) -> np.dtype | None:
        """The 16-bit dtype that a value would be stored in, if any."""
        dtype = self._dtype or self.network.dtypes.get(name)
        return dtype if dtype and name_of(dtype) in ("float16", "bfloat16") else None

    @property
    def may_store_float16(self) -> bool:
        return any(self._stored_as(name) == FLOAT16 for name in self.traced)

    def precision(self, profile: Profile, out_of_range: Collection[str], surveying: bool) -> Precision | None:
        if not profile.on_cpu and profile.limits.matrix_shapes:  # matrices need their input in 16 bits too
            self.names |= {x.storage: name for name, x in self._inputs.items() if self._feeds_only_convolutions(x)}
        narrow = {storage: dtype for storage, name in self.names.items() if (dtype := self._stored_as(name))}
        wide = {storage for storage, name in self.names.items() if name in out_of_range}
        return Precision(narrow, self._leaving, wide, surveying) if narrow else None

    def _feeds_only_convolutions(self, x: View) -> bool:
        is_copy = any(op.out.storage is x.storage for op in self.graph.ops)
        readers = [op for op in self.graph.ops if x.storage in storages_read(op)]
        return is_copy and all(isinstance(op, Convolution) and op.x.storage is x.storage for op in readers)
