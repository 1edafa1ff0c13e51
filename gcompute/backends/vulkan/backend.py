"""A Vulkan device with one compute queue, and perhaps another for transfers."""

import os
import struct
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import vulkan as vk

from gcompute.backends.base import Backend, Fence
from gcompute.backends.commands import (
    Block,
    Command,
    Copy,
    Dispatch,
    Piece,
    Pipeline,
    Recording,
    Shader,
    runs_within_a_submit,
)
from gcompute.backends.interrupts import uninterrupted
from gcompute.backends.names import Kind
from gcompute.backends.vulkan import pipelines, recording
from gcompute.backends.vulkan.adapters import Adapter
from gcompute.backends.vulkan.memory import ANY, CACHED, LOCAL, MAPPABLE, Heap, Usage
from gcompute.backends.vulkan.queue import Batch, Queue
from gcompute.backends.vulkan.structs import Structs
from gcompute.backends.vulkan.transfers import TransferQueue
from gcompute.core import DeviceError

_KEPT_STAGING = 256 << 20  # bytes of unused staging memory


def memory_wishes(kind: Kind) -> list[int]:
    """A discrete GPU's host-visible window is small and very slow to read, so its tensors are staged."""
    if kind == "discrete":
        return [LOCAL, ANY]
    return [LOCAL | MAPPABLE | CACHED, LOCAL | MAPPABLE, LOCAL, MAPPABLE, ANY]


def _with_addresses(dispatch: Dispatch) -> Dispatch:
    if "address" not in dispatch.pipeline.shader.accesses:
        return dispatch
    blocks = [binding.block for binding, access in dispatch.operands() if access == "address"]
    addresses = b"".join(struct.pack("Q8x", block.buffer.address + block.offset) for block in blocks)
    return dispatch._replace(parameters=addresses + dispatch.parameters)


class _Errors:
    """Turns the driver's errors into the library's. A generator would cost each run a few microseconds more."""

    def __init__(self, lost: Callable[[], DeviceError]) -> None:
        self._lost = lost

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            return
        if isinstance(error, vk.VkErrorDeviceLost):
            raise self._lost() from error
        if isinstance(error, vk.VkErrorOutOfDeviceMemory | vk.VkErrorOutOfHostMemory):
            raise DeviceError("the device ran out of memory") from error
        if isinstance(error, vk.VkError):
            raise DeviceError(f"the Vulkan driver failed with {type(error).__name__}") from error


class VulkanBackend(Backend):
    def __init__(self, adapter: Adapter) -> None:
        self.info, self._adapter = adapter.info, adapter
        self._errors, new = _Errors(self._lost), Structs()
        with self._driver(), ExitStack() as undo:
            self._device = adapter.open()
            undo.callback(vk.vkDestroyDevice, self._device, None)
            self._queue = Queue(self._device, adapter.family)
            description = new.CommandPoolCreateInfo(queueFamilyIndex=adapter.family)
            self._pool = pipelines.create(self._device, "CommandPool", description, undo)
            if adapter.transfer_family is not None:
                self._transfers = TransferQueue(self._device, adapter.transfer_family, undo)
                self.has_transfer_queue = True
            usage = Usage(adapter.families, addressed=self.info.limits.pointers)
            self._heap = Heap(self._device, adapter.handle, memory_wishes(self.info.kind), usage)
            usage = usage._replace(addressed=False)
            self._staging = Heap(self._device, adapter.handle, [MAPPABLE | CACHED, MAPPABLE], usage, _KEPT_STAGING)
            for destroy in (self._queue.undo.close, self._heap.destroy, self._staging.destroy):
                undo.callback(destroy)
            self._undo = undo.pop_all()
        super().__init__()

    def _driver(self) -> _Errors:
        return self._errors

    def _allocate(self, nbytes: int, staging: bool) -> tuple[Block, Callable[[], object]]:
        with self._driver():
            return (self._staging if staging else self._heap).allocate(nbytes)

    @contextmanager
    def mapped(self, block: Block, write: bool, idle: bool = False) -> Iterator[np.ndarray]:
        in_place = block.buffer.host is not None and (idle or not write or self.reached(self.submitted))
        visible = block if in_place else self.allocate(block.nbytes, staging=True).part(0, block.nbytes)
        if not write and not in_place:
            self.wait(self.submit(self.record([Copy(block, visible)])))
        elif not write and not idle:
            self.wait(self.submitted)
        memory = visible.buffer.host[visible.offset : visible.offset + visible.nbytes]
        yield memory if write or visible.buffer.kind.cached else memory.copy()
        if write and not in_place:
            self.submit(self.record([Copy(visible, block)]))

    def always_mapped(self, block: Block) -> np.ndarray | None:
        chunk = block.buffer
        is_quick = chunk.host is not None and chunk.kind.cached
        return chunk.host[block.offset : block.offset + block.nbytes] if is_quick else None

    def compile(self, shaders: Sequence[Shader]) -> Generator[Pipeline]:
        def build(shader: Shader) -> Pipeline:
            compiled, undo = pipelines.build(self._device, shader, self._adapter)
            return self._own(Pipeline(shader, compiled), undo.close)

        pool = ThreadPoolExecutor(os.cpu_count())  # its locks are not safe against KeyboardInterrupt
        try:
            with uninterrupted():
                futures = [pool.submit(build, shader) for shader in shaders]
            for future in futures:
                with uninterrupted():
                    pipeline = future.result()
                yield pipeline
        finally:
            with uninterrupted():
                pool.shutdown(cancel_futures=True)

    def record(self, commands: Sequence[Command], queries: Any = None, marks: Sequence[int] = ()) -> Recording:
        dispatches = [command for command in commands if isinstance(command, Dispatch)]
        uniforms = self._upload_uniforms([_with_addresses(dispatch) for dispatch in dispatches])
        with ExitStack() as undo:
            sets = iter(recording.descriptor_sets(self._device, dispatches, uniforms, undo) if dispatches else [])
            pieces: list[Piece] = []
            for run, share in runs_within_a_submit([command.share for command in commands]):
                buffer = recording.command_buffer(self._device, self._pool, undo)
                first = run.start + 1 if pieces else 0  # a timestamp between two pieces is the earlier one's
                own_marks = {query: mark - run.start for query, mark in enumerate(marks) if first <= mark <= run.stop}
                recording.record(buffer, commands[run.start : run.stop], sets, queries, own_marks)
                pieces.append(Piece(Batch([buffer]), share))
            return self._own(Recording(commands, uniforms, pieces), undo.pop_all().close)

    def submit(self, *recordings: Recording) -> Fence:
        self.submitted += 1
        pieces = [piece for recorded in recordings for piece in recorded.pieces]
        if len(pieces) == 1:
            self._queue.submit(pieces[0].handle, self.submitted)
            return self.submitted
        for run, _ in runs_within_a_submit([piece.share for piece in pieces]):
            self._queue.submit(Batch([pieces[i].handle.buffers[0] for i in run]), self.submitted)
        return self.submitted

    def record_transfer(self, copies: Sequence[Copy]) -> Recording:
        with ExitStack() as undo:
            piece = Piece(self._transfers.record(copies, undo), 0)
            return self._own(Recording(copies, (), [piece]), undo.pop_all().close)

    def transfer(self, recorded: Recording) -> None:
        self._transfers.run(recorded.pieces[0].handle)

    def flush(self) -> None:
        """Each submit starts at once, and has a fence of its own."""

    def reached(self, fence: Fence) -> bool:
        return self._queue.reached(fence, wait=False)

    def wait(self, fence: Fence) -> None:
        try:
            self._queue.reached(fence, wait=True)
        except vk.VkErrorDeviceLost as error:
            raise self._lost() from error

    def time(self, stages: Sequence[Sequence[Command]]) -> list[float]:
        if not self._adapter.tick_bits:
            return super().time(stages)
        marks = list(accumulate(map(len, stages), initial=0))
        description = vk.VkQueryPoolCreateInfo(queryType=vk.VK_QUERY_TYPE_TIMESTAMP, queryCount=len(marks))
        ticks = vk.ffi.new("uint64_t[]", len(marks))
        with ExitStack() as undo:
            queries = pipelines.create(self._device, "QueryPool", description, undo)
            undo.callback(self.finish)
            self.wait(self.submit(self.record([command for stage in stages for command in stage], queries, marks)))
            flags = vk.VK_QUERY_RESULT_64_BIT | vk.VK_QUERY_RESULT_WAIT_BIT
            vk.vkGetQueryPoolResults(self._device, queries, 0, len(marks), 8 * len(marks), ticks, 8, flags)
        wrap = 1 << self._adapter.tick_bits
        return [(end - start) % wrap * self._adapter.tick_seconds for start, end in pairwise(ticks)]

    def _destroy(self) -> None:
        self._undo.close()
