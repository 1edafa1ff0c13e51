"""Vulkan memory: a few large buffers, shared out first-fit."""

import bisect
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import vulkan as vk

from gcompute.backends.commands import Block
from gcompute.backends.vulkan.structs import Structs

CHUNK_BYTES = 30 << 20  # not a power of two, for which lavapipe would compile its shaders again
LOCAL = vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT
CACHED = vk.VK_MEMORY_PROPERTY_HOST_CACHED_BIT
# Only coherent memory is ever mapped, so nothing needs flushing. Every device has some.
MAPPABLE = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
_USAGE = (
    vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT
    | vk.VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT
    | vk.VK_BUFFER_USAGE_UNIFORM_TEXEL_BUFFER_BIT
    | vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT
    | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
)


class Chunk:
    """One allocation with one buffer over it. `wishes` are sets of memory properties, best first."""

    def __init__(self, device: Any, types: Sequence[int], wishes: Sequence[int], nbytes: int) -> None:
        new = Structs()
        with ExitStack() as undo:
            self.handle = vk.vkCreateBuffer(device, new.BufferCreateInfo(size=nbytes, usage=_USAGE), None)
            undo.callback(vk.vkDestroyBuffer, device, self.handle, None)
            needs = vk.vkGetBufferMemoryRequirements(device, self.handle)
            wish, index = next(
                (wish, index)
                for wish in wishes
                for index, flags in enumerate(types)
                if needs.memoryTypeBits >> index & 1 and flags & wish == wish
            )
            request = new.MemoryAllocateInfo(allocationSize=needs.size, memoryTypeIndex=index)
            memory = vk.vkAllocateMemory(device, request, None)
            undo.callback(vk.vkFreeMemory, device, memory, None)
            vk.vkBindBufferMemory(device, self.handle, memory, 0)
            self.host: np.ndarray | None = None
            if wish & MAPPABLE:
                self.host = np.frombuffer(vk.vkMapMemory(device, memory, 0, nbytes, 0), np.uint8)
            self.destroy = undo.pop_all().close
        self.cached = bool(types[index] & CACHED)
        self.nbytes = nbytes
        self.gaps = [(0, nbytes)]

    @property
    def is_empty(self) -> bool:
        return self.gaps == [(0, self.nbytes)]

    def take(self, nbytes: int) -> int | None:
        for i, (start, end) in enumerate(self.gaps):
            if end - start >= nbytes:
                self.gaps[i : i + 1] = [(start + nbytes, end)] if end - start > nbytes else []
                return start
        return None

    def give_back(self, start: int, end: int) -> None:
        first = last = bisect.bisect(self.gaps, (start, end))
        if first and self.gaps[first - 1][1] == start:
            first, start = first - 1, self.gaps[first - 1][0]
        if last < len(self.gaps) and self.gaps[last][0] == end:
            last, end = last + 1, self.gaps[last][1]
        self.gaps[first:last] = [(start, end)]


class Heap:
    """It keeps one empty chunk, of at most `kept_bytes`, for the next allocation."""

    def __init__(self, device: Any, physical: Any, wishes: Sequence[int], kept_bytes: int = CHUNK_BYTES) -> None:
        properties = vk.vkGetPhysicalDeviceMemoryProperties(physical)
        self._types = [properties.memoryTypes[i].propertyFlags for i in range(properties.memoryTypeCount)]
        self._device, self._wishes, self._kept_bytes = device, wishes, kept_bytes
        self._chunks: list[Chunk] = []

    def allocate(self, nbytes: int) -> tuple[Block, Callable[[], None]]:
        for chunk in self._chunks:
            if (start := chunk.take(nbytes)) is not None:
                break
        else:
            chunk = Chunk(self._device, self._types, self._wishes, max(nbytes, CHUNK_BYTES))
            self._chunks.append(chunk)
            start = chunk.take(nbytes)
        assert start is not None

        def free() -> None:
            chunk.give_back(start, start + nbytes)
            if chunk.is_empty:
                self._trim()

        return Block(chunk, start, nbytes), free

    def _trim(self) -> None:
        empty = [chunk for chunk in self._chunks if chunk.is_empty]
        small = [chunk for chunk in empty if chunk.nbytes <= self._kept_bytes]
        kept = max(small, key=lambda chunk: chunk.nbytes, default=None)
        for chunk in empty:
            if chunk is not kept:
                self._chunks.remove(chunk)
                chunk.destroy()

    def destroy(self) -> None:
        while self._chunks:
            self._chunks.pop().destroy()
