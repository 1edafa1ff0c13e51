"""Commands as a command buffer, with their descriptor sets and barriers."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cache
from itertools import groupby
from typing import Any

import vulkan as vk
from vulkan import ffi, lib

from gcompute.backends.commands import Binding, Block, Command, Copy, Dispatch, barriers
from gcompute.backends.vulkan import pipelines
from gcompute.backends.vulkan.pipelines import STORAGE, TEXEL, UNIFORM
from gcompute.backends.vulkan.queue import check
from gcompute.backends.vulkan.structs import Structs

_COMPUTE, _TRANSFER = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, vk.VK_PIPELINE_STAGE_TRANSFER_BIT
_HOST, _ANY = vk.VK_PIPELINE_STAGE_HOST_BIT, _COMPUTE | _TRANSFER
_WRITES = {_COMPUTE: vk.VK_ACCESS_SHADER_WRITE_BIT, _TRANSFER: vk.VK_ACCESS_TRANSFER_WRITE_BIT}
_ACCESSES = {
    _COMPUTE: vk.VK_ACCESS_SHADER_WRITE_BIT | vk.VK_ACCESS_SHADER_READ_BIT | vk.VK_ACCESS_UNIFORM_READ_BIT,
    _TRANSFER: vk.VK_ACCESS_TRANSFER_WRITE_BIT | vk.VK_ACCESS_TRANSFER_READ_BIT,
    _HOST: vk.VK_ACCESS_HOST_WRITE_BIT | vk.VK_ACCESS_HOST_READ_BIT,
}
_BIND_POINT = vk.VK_PIPELINE_BIND_POINT_COMPUTE
_FORMATS = {
    "r32ui": vk.VK_FORMAT_R32_UINT,
    "rg32ui": vk.VK_FORMAT_R32G32_UINT,
    "rgba32ui": vk.VK_FORMAT_R32G32B32A32_UINT,
    "rgba16f": vk.VK_FORMAT_R16G16B16A16_SFLOAT,
}


def stages(commands: Sequence[Command]) -> list[tuple[int, int] | None]:
    """For each command, the stages that its barrier orders, or None if it has none.

    Copies and dispatches are always kept apart. So a barrier among dispatches need name only the compute stage,
    which spares a GPU a flush of its other caches.
    """
    kinds = [_TRANSFER if isinstance(command, Copy) else _COMPUTE for command in commands]
    found: list[tuple[int, int] | None] = []
    for kind, run in groupby(zip(kinds, commands, strict=True), key=lambda pair: pair[0]):
        waits = barriers([command for _, command in run])
        found += [(_ANY, kind), *((kind, kind) if wait else None for wait in waits[1:])]
    return found


@cache
def _memory_barrier(before: int, after: int) -> Any:
    writes = sum(access for stage, access in _WRITES.items() if stage & before)
    accesses = sum(access for stage, access in _ACCESSES.items() if stage & after)
    return ffi.new("VkMemoryBarrier*", (vk.VK_STRUCTURE_TYPE_MEMORY_BARRIER, ffi.NULL, writes, accesses))


def _barrier(buffer: Any, before: int, after: int) -> None:
    lib.vkCmdPipelineBarrier(buffer, before, after, 0, 1, _memory_barrier(before, after), 0, ffi.NULL, 0, ffi.NULL)


def _copy(buffer: Any, copy: Copy) -> None:
    source, target = copy.source, copy.target
    region = ffi.new("VkBufferCopy*", (source.offset, target.offset, source.nbytes))
    lib.vkCmdCopyBuffer(buffer, source.buffer.handle, target.buffer.handle, 1, region)


def command_buffer(device: Any, pool: Any, undo: ExitStack) -> Any:
    request = vk.VkCommandBufferAllocateInfo(commandPool=pool, commandBufferCount=1)
    buffer = vk.vkAllocateCommandBuffers(device, request)[0]
    undo.callback(vk.vkFreeCommandBuffers, device, pool, 1, [buffer])
    return buffer


def record_transfers(buffer: Any, copies: Sequence[Copy]) -> None:
    """Fill a command buffer, for a queue that may have no compute stage, with copies that do not overlap."""
    vk.vkBeginCommandBuffer(buffer, vk.VkCommandBufferBeginInfo())
    for copy in copies:
        _copy(buffer, copy)
    _barrier(buffer, _TRANSFER, _HOST)
    vk.vkEndCommandBuffer(buffer)


def record(
    buffer: Any, commands: Sequence[Command], sets: Iterator[Any], queries: Any, marks: Mapping[int, int]
) -> None:
    """Fill a command buffer that waits for earlier ones, and whose writes the host will see.

    With a query pool, timestamp i is taken once the first `marks[i]` commands have ended.
    """
    usage = vk.VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT
    vk.vkBeginCommandBuffer(buffer, vk.VkCommandBufferBeginInfo(flags=usage))
    due = defaultdict(list)
    for query, mark in marks.items():
        due[mark].append(query)

    def stamp(done: int) -> None:
        for query in due.get(done, ()):
            _barrier(buffer, _ANY, _ANY)
            vk.vkCmdWriteTimestamp(buffer, vk.VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, queries, query)

    if marks:
        vk.vkCmdResetQueryPool(buffer, queries, min(marks), len(marks))
    for done, (command, ordered) in enumerate(zip(commands, stages(commands), strict=True)):
        stamp(done)
        if ordered:
            _barrier(buffer, *ordered)
        if isinstance(command, Copy):
            _copy(buffer, command)
        else:
            compiled = command.pipeline.handle
            lib.vkCmdBindPipeline(buffer, _BIND_POINT, compiled.pipeline)
            lib.vkCmdBindDescriptorSets(buffer, _BIND_POINT, compiled.layout, 0, 1, [next(sets)], 0, ffi.NULL)
            lib.vkCmdDispatch(buffer, *command.groups, 1)
    stamp(len(commands))
    _barrier(buffer, _ANY, _HOST)
    vk.vkEndCommandBuffer(buffer)


def descriptor_sets(device: Any, dispatches: list[Dispatch], uniforms: list[Block], undo: ExitStack) -> list[Any]:
    """One set for each dispatch, with its uniform block."""
    new = Structs()
    count = sum(len(dispatch.bindings) + 1 for dispatch in dispatches)
    sizes = [new.DescriptorPoolSize(type=kind, descriptorCount=count) for kind in (UNIFORM, STORAGE, TEXEL)]
    description = new.DescriptorPoolCreateInfo(maxSets=len(dispatches), pPoolSizes=sizes)
    pool = pipelines.create(device, "DescriptorPool", description, undo)
    layouts = [dispatch.pipeline.handle.set_layout for dispatch in dispatches]
    sets = vk.vkAllocateDescriptorSets(device, new.DescriptorSetAllocateInfo(descriptorPool=pool, pSetLayouts=layouts))

    # A descriptor's type says which of its two pointers the driver reads, so every write gets both.
    ranges, views = ffi.new("VkDescriptorBufferInfo[]", count), ffi.new("VkBufferView[]", count)
    undo.callback(_destroy_views, device, views)
    writes: list[tuple[Any, ...]] = []
    write, null = vk.VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET, ffi.NULL
    for dispatch, target, uniform in zip(dispatches, sets, uniforms, strict=True):
        bindings = (*dispatch.bindings, Binding(uniform, ""))
        for slot, (kind, (block, texel)) in enumerate(zip(dispatch.pipeline.handle.types, bindings, strict=True)):
            i = len(writes)
            if kind == TEXEL:
                _create_view(device, block, texel, views + i)
            else:
                ranges[i] = block.buffer.handle, block.offset, block.nbytes
            writes.append((write, null, target, slot, 0, 1, kind, null, ranges + i, views + i))
    lib.vkUpdateDescriptorSets(device, count, ffi.new("VkWriteDescriptorSet[]", writes), 0, null)
    return list(sets)


def _create_view(device: Any, block: Block, texel: str, result: Any) -> None:
    head = vk.VK_STRUCTURE_TYPE_BUFFER_VIEW_CREATE_INFO, ffi.NULL, 0
    fields = *head, block.buffer.handle, _FORMATS[texel], block.offset, block.nbytes
    check(lib.vkCreateBufferView(device, ffi.new("VkBufferViewCreateInfo*", fields), ffi.NULL, result))


def _destroy_views(device: Any, views: Any) -> None:
    for view in filter(None, views):
        lib.vkDestroyBufferView(device, view, ffi.NULL)
