"""Compute pipelines."""

from contextlib import ExitStack
from typing import Any, NamedTuple

import vulkan as vk

from gcompute.backends.commands import Shader
from gcompute.backends.vulkan import glslang
from gcompute.backends.vulkan.adapters import Adapter
from gcompute.backends.vulkan.structs import Structs
from gcompute.core import disk_cache

UNIFORM = vk.VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER
STORAGE = vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER
TEXEL = vk.VK_DESCRIPTOR_TYPE_UNIFORM_TEXEL_BUFFER
_FULL_SUBGROUPS = 0x2  # VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT, which the package lacks
_COMPUTE = vk.VK_SHADER_STAGE_COMPUTE_BIT


class Compiled(NamedTuple):
    pipeline: Any
    layout: Any
    set_layout: Any
    types: list[int]  # of its descriptors: the buffers, then the uniform block


def create(device: Any, kind: str, description: Any, undo: ExitStack) -> Any:
    """Make a Vulkan object that `undo` destroys."""
    handle = getattr(vk, f"vkCreate{kind}")(device, description, None)
    undo.callback(getattr(vk, f"vkDestroy{kind}"), device, handle, None)
    return handle


def build(device: Any, shader: Shader, adapter: Adapter) -> tuple[Compiled, ExitStack]:
    """A pipeline, and what destroys it. Several threads may call this at once."""
    code, key, new = glslang.spirv(shader.source), f"{adapter.cache_id}\n{shader.source}", Structs()
    stored = disk_cache.recall("pipelines", key)
    types = [TEXEL if access == "fetch" else STORAGE for access in shader.accesses] + [UNIFORM]
    with ExitStack() as undo, ExitStack() as temporary:
        bindings = [
            new.DescriptorSetLayoutBinding(binding=i, descriptorType=kind, descriptorCount=1, stageFlags=_COMPUTE)
            for i, kind in enumerate(types)
        ]
        set_layout = create(device, "DescriptorSetLayout", new.DescriptorSetLayoutCreateInfo(pBindings=bindings), undo)
        layout = create(device, "PipelineLayout", new.PipelineLayoutCreateInfo(pSetLayouts=[set_layout]), undo)
        module = create(device, "ShaderModule", new.ShaderModuleCreateInfo(codeSize=len(code), pCode=code), temporary)
        initial = {"initialDataSize": len(stored), "pInitialData": vk.ffi.from_buffer(stored)} if stored else {}
        cache = create(device, "PipelineCache", new.PipelineCacheCreateInfo(**initial), temporary)
        flags, sizing = _FULL_SUBGROUPS if shader.subgroup_size else 0, None
        if shader.subgroup_size and adapter.sizes_subgroups:
            sizing = new.PipelineShaderStageRequiredSubgroupSizeCreateInfo(requiredSubgroupSize=shader.subgroup_size)
        stage = new.PipelineShaderStageCreateInfo(
            pNext=sizing, flags=flags, stage=_COMPUTE, module=module, pName="main"
        )
        description = new.ComputePipelineCreateInfo(stage=stage, layout=layout)
        pipeline = vk.vkCreateComputePipelines(device, cache, 1, [description], None)[0]
        undo.callback(vk.vkDestroyPipeline, device, pipeline, None)
        if not stored:
            size = vk.ffi.new("size_t*")
            vk.lib.vkGetPipelineCacheData(device, cache, size, vk.ffi.NULL)
            data = vk.ffi.new("char[]", size[0])
            if vk.lib.vkGetPipelineCacheData(device, cache, size, data) == vk.VK_SUCCESS:
                disk_cache.remember("pipelines", key, vk.ffi.buffer(data, size[0])[:])
        return Compiled(pipeline, layout, set_layout, types), undo.pop_all()
