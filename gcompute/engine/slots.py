"""The memory through which one run of a plan gets its inputs and gives its outputs."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import numpy as np

from gcompute.backends.base import Fence
from gcompute.backends.commands import Block, Copy, Recording
from gcompute.core import packing
from gcompute.core.dtypes import INT32, INT64
from gcompute.core.geometry import round_up
from gcompute.core.views import View
from gcompute.engine.inputs import Given
from gcompute.engine.plan import Download, Plan
from gcompute.engine.traced import Alarms
from gcompute.kernels import flags
from gcompute.passes.ops.precision import FLAG_PITCH
from gcompute.runtime.program import Program, Stage
from gcompute.runtime.tensor import Tensor


class Slot:
    """A plan has one for each of its runs in flight. The whole run is one recording, from upload to download."""

    def __init__(self, plan: Plan) -> None:
        program, self.plan = plan.program, plan
        self._backend = backend = program.device.backend
        self.fence: Fence = 0
        self._inputs: dict[str, Block] = {}
        self._snapshots: dict[str, weakref.WeakKeyDictionary[Tensor, Recording]] = {}
        uploads, downloads = [], []
        for name, view in plan.uploads.items():
            nbytes = view.storage.size * view.dtype.itemsize
            if nbytes:
                self._inputs[name] = backend.allocate(nbytes, staging=not plan.feeds[name].layout).part(0, nbytes)
                self._snapshots[name] = weakref.WeakKeyDictionary()
                uploads.append(Copy(self._inputs[name], program.homes[view.storage]))

        parts = plan.downloaded
        sources = [program.homes[part.storage] for part in parts] + [program.alarms] * bool(program.alarms)
        starts = list(accumulate((round_up(block.nbytes, 64) for block in sources if block), initial=0))
        self._starts = dict(zip(parts, starts, strict=False))
        self._alarms = slice(starts[-2], starts[-2] + program.alarms.nbytes) if program.alarms else None
        self._outputs = backend.allocate(starts[-1], staging=True)
        for block, start in zip(sources, starts, strict=False):
            if block and block.nbytes:
                downloads.append(Copy(block, self._outputs.part(start, block.nbytes)))
        stages = [Stage("", uploads), *program.stages, Stage("", downloads)]
        self._program = Program(program.device, stages, writes=program.writes)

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
                continue
            with backend.mapped(block, write=True, idle=True) as memory:
                target = np.ndarray(value.shape, value.dtype, memory)
                if value.flags.c_contiguous:
                    target[...] = value
                else:
                    packing.transfer(target, value)
        self.fence = self._program.enqueue(*copies)

    def finish(self) -> dict[Any, Any] | Alarms:
        """Wait for the run. Returns its outputs, unless its guard has found something."""
        self._backend.wait(self.fence)
        self.fence, plan = 0, self.plan
        with self._backend.mapped(self._outputs, write=False, idle=True) as memory:
            if self._alarms:
                raised = flags.raised(memory[self._alarms].view(INT32).reshape(-1, FLAG_PITCH))
                if np.count_nonzero(raised):
                    return plan.read_alarms(raised)
            return {key: self._output(download, memory) for key, download in plan.downloads.items()}

    def _output(self, download: Any, memory: np.ndarray) -> Any:
        if isinstance(download, list):
            return [self._output(item, memory) for item in download]
        if not isinstance(download, Download):
            return download if download is None else download.copy()

        def read(part: View) -> np.ndarray:
            return np.ndarray(part.shape, part.dtype, memory, self._starts[part])

        arrays = [read(part) for part in download.parts]
        if download.lengths:
            filled = tuple(slice(length and int(read(length))) for length in download.lengths)
            arrays = [array[filled] for array in arrays]
        if len(arrays) == 1:
            return arrays[0].astype(download.dtype)
        return np.asarray(arrays[1].astype(INT64) << 32 | arrays[0].view(np.uint32)).astype(download.dtype)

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
