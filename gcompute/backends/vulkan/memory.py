"""Vulkan memory: a few large buffers, sub-allocated first-fit."""

import bisect
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import vulkan as vk

from gcompute.backends.commands import Block

CHUNK_BYTES = 30 << 20  # not a power of two, for which lavapipe would compile its shaders again
ANY = 0
LOCAL = vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT
CACHED = vk.VK_MEMORY_PROPERTY_HOST_CACHED_BIT
# Only coherent memory is ever mapped, so nothing needs flushing. Every device has some.
MAPPABLE = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
_ORDINARY = LOCAL | CACHED | MAPPABLE  # types with other properties are for images, or need a feature
# VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT and VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT, which the package lacks.
_ADDRESSED_BUFFER, _ADDRESSED_MEMORY = 0x20000, 0x2
_USAGE = (
    vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT
    | vk.VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT
    | vk.VK_BUFFER_USAGE_UNIFORM_TEXEL_BUFFER_BIT
    | vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT
    | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
)


class MemoryType(NamedTuple):
    number: int
    mapped: bool
    cached: bool
    heap_bytes: int


class Usage(NamedTuple):
    families: Sequence[int]  # of the queues that share a buffer
    addressed: bool = False  # shaders can reach it by its address


def memory_types(physical: Any, preferences: Sequence[int]) -> list[MemoryType]:
    """The types that have one of the preferred sets of property flags, best first."""
    properties, found = vk.vkGetPhysicalDeviceMemoryProperties(physical), {}
    for wanted, number in product(preferences, range(properties.memoryTypeCount)):
        offered = properties.memoryTypes[number]
        flags, heap = offered.propertyFlags, properties.memoryHeaps[offered.heapIndex]
        if flags & wanted == wanted and not flags & ~_ORDINARY and number not in found:
            found[number] = MemoryType(number, bool(wanted & MAPPABLE), bool(flags & CACHED), heap.size)
    return list(found.values())


def _buffer(device: Any, nbytes: int, usage: Usage, undo: ExitStack) -> tuple[Any, Any]:
    """A buffer with no memory bound yet, and its memory requirements."""
    description = vk.VkBufferCreateInfo(
        size=nbytes,
        usage=_USAGE | (_ADDRESSED_BUFFER if usage.addressed else 0),
        sharingMode=vk.VK_SHARING_MODE_CONCURRENT if len(usage.families) > 1 else vk.VK_SHARING_MODE_EXCLUSIVE,
        pQueueFamilyIndices=usage.families,
    )
    handle = vk.vkCreateBuffer(device, description, None)
    undo.callback(vk.vkDestroyBuffer, device, handle, None)
    return handle, vk.vkGetBufferMemoryRequirements(device, handle)


def _address_of(device: Any, buffer: Any) -> int:
    """The function is from Vulkan 1.2, which an older loader does not export."""
    name = "vkGetBufferDeviceAddress"
    function = vk.ffi.cast(f"PFN_{name}", vk.lib.vkGetDeviceProcAddr(device, name.encode()))
    request = vk.VkBufferDeviceAddressInfo(buffer=buffer)
    return function(device, vk.ffi.addressof(request))


class Chunk:
    """One allocation with one buffer over it."""

    def __init__(self, device: Any, kind: MemoryType, nbytes: int, usage: Usage) -> None:
        with ExitStack() as undo:
            self.handle, requirements = _buffer(device, nbytes, usage, undo)
            flags = vk.VkMemoryAllocateFlagsInfo(flags=_ADDRESSED_MEMORY) if usage.addressed else None
            request = vk.VkMemoryAllocateInfo(
                pNext=flags, allocationSize=requirements.size, memoryTypeIndex=kind.number
            )
            memory = vk.vkAllocateMemory(device, request, None)
            undo.callback(vk.vkFreeMemory, device, memory, None)
            vk.vkBindBufferMemory(device, self.handle, memory, 0)
            self.address = _address_of(device, self.handle) if usage.addressed else 0
            self.host: np.ndarray | None = None
            if kind.mapped:
                self.host = np.frombuffer(vk.vkMapMemory(device, memory, 0, nbytes, 0), np.uint8)
            self.destroy = undo.pop_all().close
        self.kind, self.nbytes = kind, nbytes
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
    """It keeps one empty chunk, of the best type and at most `kept_bytes`, for the next allocation."""

    def __init__(
        self,
        device: Any,
        physical: Any,
        preferences: Sequence[int],
        usage: Usage,
        kept_bytes: int = CHUNK_BYTES,
    ) -> None:
        with ExitStack() as undo:  # every buffer of one usage can have the same types
            allowed = _buffer(device, CHUNK_BYTES, usage, undo)[1].memoryTypeBits
        self._types = [kind for kind in memory_types(physical, preferences) if allowed >> kind.number & 1]
        self._device, self._kept_bytes, self._usage = device, kept_bytes, usage
        self._chunks: list[Chunk] = []

    def allocate(self, nbytes: int) -> tuple[Block, Callable[[], None]]:
        for chunk in self._chunks:
            if (start := chunk.take(nbytes)) is not None:
                break
        else:
            chunk = self._new_chunk(max(nbytes, CHUNK_BYTES))
            self._chunks.append(chunk)
            start = chunk.take(nbytes)
        assert start is not None

        def free() -> None:
            chunk.give_back(start, start + nbytes)
            if chunk.is_empty:
                self._trim()

        return Block(chunk, start, nbytes), free

    def _new_chunk(self, nbytes: int) -> Chunk:
        """In the best type of memory that has space."""
        for kind in self._types:
            if nbytes <= kind.heap_bytes:
                with suppress(vk.VkErrorOutOfDeviceMemory, vk.VkErrorOutOfHostMemory, vk.VkErrorMemoryMapFailed):
                    return Chunk(self._device, kind, nbytes, self._usage)
        raise vk.VkErrorOutOfDeviceMemory

    def _trim(self) -> None:
        empty = [chunk for chunk in self._chunks if chunk.is_empty]
        small = [chunk for chunk in empty if chunk.nbytes <= self._kept_bytes and chunk.kind == self._types[0]]
        kept = max(small, key=lambda chunk: chunk.nbytes, default=None)
        for chunk in empty:
            if chunk is not kept:
                self._chunks.remove(chunk)
                chunk.destroy()

    def destroy(self) -> None:
        while self._chunks:
            self._chunks.pop().destroy()
