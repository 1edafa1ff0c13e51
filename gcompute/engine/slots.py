"""The memory through which one run of a plan gets its inputs and gives its outputs."""

import weakref
from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import numpy as np

from gcompute.backends.base import Fence
from gcompute.backends.commands import Block, Copy, Recording
from gcompute.core import INT32, INT64, Storage, View, packing
from gcompute.core.geometry import round_up
from gcompute.engine.arguments import Given
from gcompute.engine.failures import Failure
from gcompute.engine.plan import Plan
from gcompute.engine.traced import Download
from gcompute.kernels import flags
from gcompute.passes.ops.precision import FLAG_PITCH
from gcompute.runtime.device import Tensor
from gcompute.runtime.program import Program, Stage

_MIN_OVERLAPPED = 256 << 10  # bytes; fewer cross the bus in about the time of a submit and a wait


def _copy(target: np.ndarray, value: np.ndarray) -> None:
    if value.flags.c_contiguous:
        target[...] = value
    else:
        packing.transfer(target, value)


def _output(download: Any, downloaded: Mapping[Storage, np.ndarray]) -> Any:
    if type(download) is not Download:
        if isinstance(download, list):
            return [_output(item, downloaded) for item in download]
        return download if download is None else download.copy()
    arrays = [downloaded[part.storage] for part in download.parts]
    if download.lengths:
        filled = tuple(slice(length and int(downloaded[length.storage])) for length in download.lengths)
        arrays = [array[filled] for array in arrays]
    if len(arrays) == 1:
        return arrays[0].astype(download.dtype)
    return np.asarray(arrays[1].astype(INT64) << 32 | arrays[0].view(np.uint32)).astype(download.dtype)


class Slot:
    """A plan has one for each of its runs in flight. The whole run is one recording, from upload to download.

    If it `overlaps` other runs, its large transfers are made apart, on the transfer queue. They end in device memory of
    its own, since the plan's scratch memory is in use meanwhile.
    """

    def __init__(self, plan: Plan, overlaps: bool = False) -> None:
        program, self.plan, self.overlaps = plan.program, plan, overlaps
        self._backend = backend = program.device.backend
        self.fence: Fence = 0
        self._inputs: dict[str, Block] = {}
        self._snapshots: dict[str, weakref.WeakKeyDictionary[Tensor, Recording]] = {}
        uploads, early = [], []
        for name, view in plan.uploads.items():
            nbytes = view.storage.size * view.dtype.itemsize
            if nbytes:
                from_host = not plan.feeds[name].layout
                block = self._inputs[name] = backend.allocate(nbytes, staging=from_host).part(0, nbytes)
                self._snapshots[name] = weakref.WeakKeyDictionary()
                if from_host and self._goes_apart(block):
                    early.append(Copy(block, backend.allocate(nbytes).part(0, nbytes)))
                    block = early[-1].target
                uploads.append(Copy(block, program.transfers[view.storage]))
        self._upload = backend.record_transfer(early) if early else None

        # The outputs, and then the flags, come down side by side in one piece of staging memory.
        sources = [program.transfers[part.storage] for part in plan.downloaded]
        if program.flags:
            sources.append(program.flags)
        starts = list(accumulate((round_up(block.nbytes, 64) for block in sources), initial=0))
        self._starts = dict(zip(plan.downloaded, starts, strict=False))
        self._flags = slice(starts[-2], starts[-2] + program.flags.nbytes) if program.flags else None
        gathered = self._outputs = backend.allocate(starts[-1], staging=True)
        self._download = None
        if self._goes_apart(self._outputs):
            gathered = backend.allocate(self._outputs.nbytes)
            self._download = backend.record_transfer([Copy(gathered, self._outputs)])
        targets = [gathered.part(start, block.nbytes) for block, start in zip(sources, starts, strict=False)]
        downloads = [Copy(source, target) for source, target in zip(sources, targets, strict=True) if source.nbytes]
        stages = [Stage("", uploads), *program.stages, Stage("", downloads)]
        self._program = Program(program.device, stages, writes=program.writes)

        # Where staging memory stays mapped, a warm run makes no views of it.
        self._targets: dict[str, np.ndarray] = {}
        for name, block in self._inputs.items():
            feed = plan.feeds[name]
            if not feed.layout and (memory := backend.always_mapped(block)) is not None:
                self._targets[name] = np.ndarray(feed.shape, feed.dtype, memory)
        self._results = backend.always_mapped(self._outputs)
        self._arrays = {} if self._results is None else self._parts_in(self._results)
        self._harmless_flags = b""  # the latest that reported no failure

    def _parts_in(self, memory: np.ndarray) -> dict[Storage, np.ndarray]:
        return {x.storage: np.ndarray(x.shape, x.dtype, memory, start) for x, start in self._starts.items()}

    def _goes_apart(self, block: Block) -> bool:
        return self.overlaps and block.nbytes >= _MIN_OVERLAPPED

    def start(self, given: Mapping[str, Given]) -> None:
        """Copy the inputs, and enqueue the run."""
        backend, copies = self._backend, []
        if self.fence:
            backend.wait(self.fence)
        for name, block in self._inputs.items():
            value = given[name]
            if isinstance(value, Tensor):
                known = self._snapshots[name]
                if value not in known:
                    known[value] = backend.record([Copy(value.block.part(0, block.nbytes), block)])
                copies.append(known[value])
            elif name in self._targets:
                _copy(self._targets[name], value)
            else:
                with backend.mapped(block, write=True, idle=True) as memory:
                    _copy(np.ndarray(value.shape, value.dtype, memory), value)
        if self._upload:
            backend.transfer(self._upload)
        self.fence = self._program.enqueue(*copies)

    def finish(self) -> dict[Any, Any] | Failure:
        """Wait for the run. Returns its outputs, unless it has raised a flag."""
        self._backend.wait(self.fence)
        self.fence = 0
        if self._download:
            self._backend.transfer(self._download)
        if self._results is not None:
            return self._outcome(self._results, self._arrays)
        with self._backend.mapped(self._outputs, write=False, idle=True) as memory:
            return self._outcome(memory, self._parts_in(memory))

    def _outcome(self, memory: np.ndarray, arrays: Mapping[Storage, np.ndarray]) -> dict[Any, Any] | Failure:
        if self._flags and (found := memory[self._flags].tobytes()) != self._harmless_flags:
            raised = flags.raised(np.frombuffer(found, INT32).reshape(-1, FLAG_PITCH))
            if failure := self.plan.diagnosis.failure(raised):
                return failure
            self._harmless_flags = found
        return {key: _output(download, arrays) for key, download in self.plan.downloads.items()}

    def inputs(self) -> dict[str, Given]:
        """What the last run was given, whatever the caller has done to that since."""
        found: dict[str, Given] = {}
        for name, feed in self.plan.feeds.items():
            source = feed.source()
            if isinstance(source, np.ndarray):
                found[name] = source
            elif feed.layout and isinstance(source, View):
                found[name] = Tensor(self.plan.program.device, source, block=self._inputs.get(name))
            elif name in self._inputs:
                with self._backend.mapped(self._inputs[name], write=False, idle=True) as memory:
                    found[name] = np.ndarray(feed.shape, feed.dtype, memory).copy()
            else:
                found[name] = np.empty(feed.shape, feed.dtype)
        return found
