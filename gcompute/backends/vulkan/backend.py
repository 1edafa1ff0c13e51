"""A Vulkan device with one compute queue."""

import os
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import vulkan as vk

from gcompute.backends.base import Backend, Block, Dispatch, Pipeline, Recording, Shader, barriers
from gcompute.backends.interrupts import uninterrupted
from gcompute.backends.vulkan import pipelines
from gcompute.backends.vulkan.adapters import Adapter
from gcompute.backends.vulkan.memory import CACHED, LOCAL, MAPPABLE, Heap
from gcompute.backends.vulkan.structs import Structs
from gcompute.core.errors import DeviceError, UnsupportedError

_STAGES = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | vk.VK_PIPELINE_STAGE_TRANSFER_BIT
_WRITES = vk.VK_ACCESS_SHADER_WRITE_BIT | vk.VK_ACCESS_TRANSFER_WRITE_BIT
_READS = vk.VK_ACCESS_SHADER_READ_BIT | vk.VK_ACCESS_UNIFORM_READ_BIT | vk.VK_ACCESS_TRANSFER_READ_BIT
_BIND_POINT = vk.VK_PIPELINE_BIND_POINT_COMPUTE


def memory_wishes(kind: str) -> list[int]:
    """A discrete GPU's host-visible window is small and very slow to read, so its tensors are staged."""
    return [LOCAL] if kind == "discrete" else [LOCAL | MAPPABLE | CACHED, LOCAL | MAPPABLE, LOCAL]


class VulkanBackend(Backend):
    def __init__(self, adapter: Adapter) -> None:
        self.info, self._adapter, self._busy = adapter.info, adapter, False
        new = Structs()
        with self._driver(), ExitStack() as undo:
            self._device = adapter.open()
            undo.callback(vk.vkDestroyDevice, self._device, None)
            self._queue = vk.vkGetDeviceQueue(self._device, adapter.family, 0)
            description = new.CommandPoolCreateInfo(queueFamilyIndex=adapter.family)
            self._pool = pipelines.create(self._device, "CommandPool", description, undo)
            self._heap = Heap(self._device, adapter.handle, memory_wishes(self.info.kind))
            self._staging = Heap(self._device, adapter.handle, [MAPPABLE | CACHED, MAPPABLE])
            undo.callback(self._heap.destroy)
            undo.callback(self._staging.destroy)
            self._undo = undo.pop_all()
        super().__init__()

    @contextmanager
    def _driver(self) -> Iterator[None]:
        try:
            yield
        except vk.VkErrorDeviceLost as error:
            raise self._lost() from error
        except (vk.VkErrorOutOfDeviceMemory, vk.VkErrorOutOfHostMemory) as error:
            raise DeviceError("the device ran out of memory") from error
        except vk.VkError as error:
            raise DeviceError(f"the Vulkan driver failed with {type(error).__name__}") from error

    def _allocate(self, nbytes: int) -> tuple[Block, Callable[[], object]]:
        return self._heap.allocate(nbytes)

    @contextmanager
    def mapped(self, block: Block, write: bool) -> Iterator[np.ndarray]:
        with ExitStack() as undo:
            near = block
            if block.buffer.host is None:
                near, free = self._staging.allocate(block.nbytes)
                undo.callback(free)
                if not write:
                    self._copy(block, near)
            else:
                self.finish()
            memory = near.buffer.host[near.offset : near.offset + near.nbytes]
            yield memory if write or near.buffer.cached else memory.copy()
            if write and near is not block:
                self._copy(near, block)

    def _copy(self, source: Block, target: Block) -> None:
        region = vk.VkBufferCopy(srcOffset=source.offset, dstOffset=target.offset, size=source.nbytes)
        with ExitStack() as undo:
            with self._commands(undo) as commands:
                vk.vkCmdCopyBuffer(commands, source.buffer.handle, target.buffer.handle, 1, [region])
            undo.callback(self.finish)
            self._enqueue(self._submission(commands))

    def compile(self, shaders: Sequence[Shader]) -> Generator[Pipeline]:
        def build(shader: Shader) -> Pipeline:
            compiled, undo = pipelines.build(self._device, shader, self._adapter.cache_id)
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

    @contextmanager
    def _commands(self, undo: ExitStack) -> Iterator[Any]:
        """A command buffer that waits for earlier ones, and whose writes the host will see."""
        new = Structs()
        request = new.CommandBufferAllocateInfo(commandPool=self._pool, commandBufferCount=1)
        commands = vk.vkAllocateCommandBuffers(self._device, request)[0]
        undo.callback(vk.vkFreeCommandBuffers, self._device, self._pool, 1, [commands])
        usage = vk.VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT
        vk.vkBeginCommandBuffer(commands, new.CommandBufferBeginInfo(flags=usage))
        self._barrier(commands)
        yield commands
        self._barrier(commands, vk.VK_PIPELINE_STAGE_HOST_BIT, vk.VK_ACCESS_HOST_READ_BIT | vk.VK_ACCESS_HOST_WRITE_BIT)
        vk.vkEndCommandBuffer(commands)

    @staticmethod
    def _barrier(commands: Any, stages: int = _STAGES, accesses: int = _READS | _WRITES) -> None:
        barrier = vk.VkMemoryBarrier(srcAccessMask=_WRITES, dstAccessMask=accesses)
        vk.vkCmdPipelineBarrier(commands, _STAGES, stages, 0, 1, [barrier], 0, None, 0, None)

    @staticmethod
    def _submission(commands: Any) -> tuple[Any, Any]:
        """A VkSubmitInfo's address, ready for the raw call, and its owner."""
        description = vk.VkSubmitInfo(pCommandBuffers=[commands])
        return vk.ffi.addressof(description), description

    def _enqueue(self, submission: tuple[Any, Any]) -> None:
        self._busy = True
        if status := vk.lib.vkQueueSubmit(self._queue, 1, submission[0], vk.ffi.NULL):
            raise vk.exception_codes[status]

    def record(self, dispatches: Sequence[Dispatch], queries: Any = None, marks: Sequence[int] = ()) -> Recording:
        """With a query pool, timestamp i is taken once the first `marks[i]` dispatches have ended."""
        parameters, offsets = self._upload_parameters(dispatches)
        waits = barriers(dispatches)
        with ExitStack() as undo:
            sets = pipelines.descriptor_sets(self._device, dispatches, parameters, offsets, undo)
            with self._commands(undo) as commands:
                if marks:
                    vk.vkCmdResetQueryPool(commands, queries, 0, len(marks))
                for i in range(len(dispatches) + 1):
                    for query in (query for query, mark in enumerate(marks) if mark == i):
                        self._barrier(commands)
                        vk.vkCmdWriteTimestamp(commands, vk.VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, queries, query)
                    if i < len(dispatches):
                        if waits[i]:
                            self._barrier(commands)
                        compiled = dispatches[i].pipeline.handle
                        vk.vkCmdBindPipeline(commands, _BIND_POINT, compiled.pipeline)
                        vk.vkCmdBindDescriptorSets(commands, _BIND_POINT, compiled.layout, 0, 1, [sets[i]], 0, None)
                        vk.vkCmdDispatch(commands, *dispatches[i].groups, 1)
            return self._own(Recording(dispatches, parameters, self._submission(commands)), undo.pop_all().close)

    def submit(self, recording: Recording) -> None:
        self._enqueue(recording.handle)

    def time(self, stages: Sequence[Sequence[Dispatch]]) -> list[float]:
        if not self._adapter.tick_bits:
            raise UnsupportedError(f"{self.info.name} has no timestamps on its compute queue")
        marks = list(accumulate(map(len, stages), initial=0))
        description = vk.VkQueryPoolCreateInfo(queryType=vk.VK_QUERY_TYPE_TIMESTAMP, queryCount=len(marks))
        ticks = vk.ffi.new("uint64_t[]", len(marks))
        with ExitStack() as undo:
            queries = pipelines.create(self._device, "QueryPool", description, undo)
            undo.callback(self.finish)
            self.submit(self.record([dispatch for stage in stages for dispatch in stage], queries, marks))
            self.finish()
            flags = vk.VK_QUERY_RESULT_64_BIT | vk.VK_QUERY_RESULT_WAIT_BIT
            vk.vkGetQueryPoolResults(self._device, queries, 0, len(marks), 8 * len(marks), ticks, 8, flags)
        wrap = 1 << self._adapter.tick_bits
        return [(end - start) % wrap * self._adapter.tick_seconds for start, end in pairwise(ticks)]

    def finish(self) -> None:
        if self._busy:
            with self._driver():
                vk.vkQueueWaitIdle(self._queue)
            self._busy = False

    def _destroy(self) -> None:
        self._undo.close()
