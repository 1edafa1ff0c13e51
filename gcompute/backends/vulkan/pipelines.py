"""Compute pipelines, and the descriptor sets that feed them."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import vulkan as vk

from gcompute.backends.base import Block, Dispatch, Shader
from gcompute.backends.vulkan import glslang
from gcompute.backends.vulkan.structs import Structs
from gcompute.core import files

_UNIFORM = vk.VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER
_STORAGE = vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER
_TEXEL = vk.VK_DESCRIPTOR_TYPE_UNIFORM_TEXEL_BUFFER
_FORMATS = {
    "r32ui": vk.VK_FORMAT_R32_UINT,
    "rg32ui": vk.VK_FORMAT_R32G32_UINT,
    "rgba32ui": vk.VK_FORMAT_R32G32B32A32_UINT,
    "rgba16f": vk.VK_FORMAT_R16G16B16A16_SFLOAT,
}
_FULL_SUBGROUPS = 0x2  # VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT, which the package lacks
_COMPUTE = vk.VK_SHADER_STAGE_COMPUTE_BIT


class Compiled(NamedTuple):
    pipeline: Any
    layout: Any
    set_layout: Any


def create(device: Any, kind: str, description: Any, undo: ExitStack) -> Any:
    """Make a Vulkan object that `undo` destroys."""
    handle = getattr(vk, f"vkCreate{kind}")(device, description, None)
    undo.callback(getattr(vk, f"vkDestroy{kind}"), device, handle, None)
    return handle


def _descriptor_types(shader: Shader) -> list[int]:
    """The uniform block comes after the buffers."""
    return [_TEXEL if access == "fetch" else _STORAGE for access in shader.accesses] + [_UNIFORM]


def build(device: Any, shader: Shader, cache_id: str) -> tuple[Compiled, ExitStack]:
    """A pipeline, and what destroys it. Several threads may call this at once."""
    code, key, new = glslang.spirv(shader.source), f"{cache_id}\n{shader.source}", Structs()
    stored = files.recall("pipelines", key)
    with ExitStack() as undo, ExitStack() as temporary:
        bindings = [
            new.DescriptorSetLayoutBinding(binding=i, descriptorType=kind, descriptorCount=1, stageFlags=_COMPUTE)
            for i, kind in enumerate(_descriptor_types(shader))
        ]
        set_layout = create(device, "DescriptorSetLayout", new.DescriptorSetLayoutCreateInfo(pBindings=bindings), undo)
        layout = create(device, "PipelineLayout", new.PipelineLayoutCreateInfo(pSetLayouts=[set_layout]), undo)
        module = create(device, "ShaderModule", new.ShaderModuleCreateInfo(codeSize=len(code), pCode=code), temporary)
        initial = {"initialDataSize": len(stored), "pInitialData": vk.ffi.from_buffer(stored)} if stored else {}
        cache = create(device, "PipelineCache", new.PipelineCacheCreateInfo(**initial), temporary)
        flags = _FULL_SUBGROUPS if shader.full_subgroups else 0
        stage = new.PipelineShaderStageCreateInfo(flags=flags, stage=_COMPUTE, module=module, pName="main")
        description = new.ComputePipelineCreateInfo(stage=stage, layout=layout)
        pipeline = vk.vkCreateComputePipelines(device, cache, 1, [description], None)[0]
        undo.callback(vk.vkDestroyPipeline, device, pipeline, None)
        if not stored:
            size = vk.ffi.new("size_t*")
            vk.lib.vkGetPipelineCacheData(device, cache, size, vk.ffi.NULL)
            data = vk.ffi.new("char[]", size[0])
            if vk.lib.vkGetPipelineCacheData(device, cache, size, data) == vk.VK_SUCCESS:
                files.remember("pipelines", key, vk.ffi.buffer(data, size[0])[:])
        return Compiled(pipeline, layout, set_layout), undo.pop_all()


def descriptor_sets(
    device: Any, dispatches: Sequence[Dispatch], parameters: Block, offsets: Sequence[int], undo: ExitStack
) -> list[Any]:
    """One set for each dispatch; `offsets` locate their uniform blocks in `parameters`."""
    if not dispatches:
        return []
    new = Structs()
    count = sum(len(dispatch.bindings) for dispatch in dispatches)
    sizes = [new.DescriptorPoolSize(type=kind, descriptorCount=count) for kind in (_UNIFORM, _STORAGE, _TEXEL)]
    pool = create(
        device, "DescriptorPool", new.DescriptorPoolCreateInfo(maxSets=len(dispatches), pPoolSizes=sizes), undo
    )
    layouts = [dispatch.pipeline.handle.set_layout for dispatch in dispatches]
    sets = vk.vkAllocateDescriptorSets(device, new.DescriptorSetAllocateInfo(descriptorPool=pool, pSetLayouts=layouts))
    writes = []
    for dispatch, target, offset in zip(dispatches, sets, offsets, strict=True):
        ranges = [*dispatch.bindings, (parameters, offset, len(dispatch.parameters), "")]
        for slot, kind in enumerate(_descriptor_types(dispatch.pipeline.shader)):
            block, start, nbytes, texel = ranges[slot]
            where = {"buffer": block.buffer.handle, "offset": block.offset + start, "range": nbytes}
            if kind == _TEXEL:
                description = new.BufferViewCreateInfo(format=_FORMATS[texel], **where)
                content = {"pTexelBufferView": [create(device, "BufferView", description, undo)]}
            else:
                content = {"pBufferInfo": [new.DescriptorBufferInfo(**where)]}
            writes.append(
                new.WriteDescriptorSet(
                    dstSet=target, dstBinding=slot, descriptorCount=1, descriptorType=kind, **content
                )
            )
    vk.vkUpdateDescriptorSets(device, len(writes), writes, 0, None)
    return list(sets)
