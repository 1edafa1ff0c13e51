"""The Vulkan instance, and what each physical device offers."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import vulkan as vk

from gcompute.backends import switches
from gcompute.backends.info import MATRIX_LIMITS, DeviceInfo, Limits
from gcompute.backends.names import Kind, family_of
from gcompute.backends.vulkan import glslang
from gcompute.backends.vulkan.structs import BFLOAT16_FEATURES, BFLOAT16_MATRICES, BFLOAT16_TYPE, Structs
from gcompute.backends.vulkan_loader import INSTALL
from gcompute.core import DeviceError

_NO_DRIVER = f"no Vulkan 1.1 device was found: {INSTALL}"
_KINDS: dict[int, Kind] = {
    vk.VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU: "discrete",
    vk.VK_PHYSICAL_DEVICE_TYPE_CPU: "software",
}
_MATRIX_EXTENSION, _BFLOAT16_EXTENSION = "VK_KHR_cooperative_matrix", "VK_KHR_shader_bfloat16"
_DOT_EXTENSION = "VK_KHR_shader_integer_dot_product"  # drivers of Vulkan 1.3, where it is core, need not list it
# A driver built on another API, as MoltenVK is, is listed only on request, and opened only by one who acknowledges it.
# What such a driver may lack is all to do with drawing and events.
_PORTABILITY, _PORTABILITY_SUBSET = "VK_KHR_portability_enumeration", "VK_KHR_portability_subset"
_BFLOAT16, _FLOAT32 = 1000141000, vk.VK_COMPONENT_TYPE_FLOAT32_KHR
_MATRIX_TYPES = {  # of the factors, and of the sums
    "float16": (vk.VK_COMPONENT_TYPE_FLOAT16_KHR, _FLOAT32),
    "bfloat16": (_BFLOAT16, _FLOAT32),
    "int8": (vk.VK_COMPONENT_TYPE_SINT8_KHR, vk.VK_COMPONENT_TYPE_SINT32_KHR),
}
_CORE_COUNTS = {  # by extension
    "VK_NV_shader_sm_builtins": ("PhysicalDeviceShaderSMBuiltinsPropertiesNV", "shaderSMCount"),
    "VK_AMD_shader_core_properties2": ("PhysicalDeviceShaderCoreProperties2AMD", "activeComputeUnitCount"),
    "VK_ARM_shader_core_builtins": ("PhysicalDeviceShaderCoreBuiltinsPropertiesARM", "shaderCoreCount"),
}
_COPIES = vk.VK_QUEUE_TRANSFER_BIT | vk.VK_QUEUE_SPARSE_BINDING_BIT
_AMD_DRIVERS = vk.VK_DRIVER_ID_AMD_PROPRIETARY, vk.VK_DRIVER_ID_AMD_OPEN_SOURCE
Features = dict[str, list[str]]
_HALF_FEATURES = {"PhysicalDeviceShaderFloat16Int8Features": ["shaderFloat16"]}
_INT8_FEATURES = {"PhysicalDeviceShaderFloat16Int8Features": ["shaderInt8"]}
_DOT_FEATURES = {"PhysicalDeviceShaderIntegerDotProductFeatures": ["shaderIntegerDotProduct"]}
_BFLOAT16_FEATURES = {BFLOAT16_FEATURES: [BFLOAT16_TYPE, BFLOAT16_MATRICES]}
_POINTER_FEATURES = {"PhysicalDeviceBufferDeviceAddressFeatures": ["bufferDeviceAddress"]}
_FAST_POINTERS = vk.VK_MAKE_VERSION(25, 1, 0)  # the first lavapipe to keep a value that all lanes share as a scalar
_MATRIX_FEATURES = {
    **_HALF_FEATURES,
    "PhysicalDeviceCooperativeMatrixFeaturesKHR": ["cooperativeMatrix"],
    "PhysicalDeviceVulkanMemoryModelFeatures": ["vulkanMemoryModel", "vulkanMemoryModelDeviceScope"],
    "PhysicalDeviceSubgroupSizeControlFeatures": ["computeFullSubgroups", "subgroupSizeControl"],
}


@dataclass(frozen=True)
class Adapter:
    handle: Any
    info: DeviceInfo
    family: int  # of the compute queue
    tick_seconds: float
    tick_bits: int
    cache_id: str  # changes with the driver and the compiler, which make cached pipelines stale
    extensions: Collection[str]  # that it offers
    sizes_subgroups: bool  # a pipeline can ask for a size
    transfer_family: int | None  # of a discrete GPU's second queue

    @property
    def families(self) -> list[int]:
        return sorted(family for family in {self.family, self.transfer_family} if family is not None)

    def open(self) -> Any:
        """A logical device with the features that `info.limits` promises."""
        limits, new = self.info.limits, Structs()
        matrices = any(getattr(limits, name) for name in MATRIX_LIMITS.values())
        wanted: Features = defaultdict(list)
        extensions = [_PORTABILITY_SUBSET] if _PORTABILITY_SUBSET in self.extensions else []
        for needed, features, extension in (
            (limits.half_arithmetic, _HALF_FEATURES, None),
            (matrices, _MATRIX_FEATURES, _MATRIX_EXTENSION),
            (limits.int8_matrix_shapes, _INT8_FEATURES, None),
            (limits.bfloat16_matrix_shapes, _BFLOAT16_FEATURES, _BFLOAT16_EXTENSION),
            (limits.integer_dots, _DOT_FEATURES, _DOT_EXTENSION),
            (limits.pointers, _POINTER_FEATURES, None),
        ):
            if needed:
                for name, flags in features.items():
                    wanted[name] += flags
                if extension and extension in self.extensions:
                    extensions.append(extension)
        queues = [new.DeviceQueueCreateInfo(queueFamilyIndex=each, pQueuePriorities=[1.0]) for each in self.families]
        fields = {"pQueueCreateInfos": queues, "ppEnabledExtensionNames": extensions or None}
        fields["pEnabledFeatures"] = [new.PhysicalDeviceFeatures(shaderInt64=limits.pointers)]
        chain = new.chain(
            {"DeviceCreateInfo": fields} | {name: dict.fromkeys(flags, True) for name, flags in wanted.items()}
        )
        return vk.vkCreateDevice(self.handle, chain["DeviceCreateInfo"], None)


@cache
def _instance() -> Any:
    new = Structs()
    application = new.ApplicationInfo(pEngineName="gcompute", apiVersion=vk.VK_MAKE_VERSION(1, 3, 0))
    fields = {"pApplicationInfo": application}
    if any(entry.extensionName == _PORTABILITY for entry in vk.vkEnumerateInstanceExtensionProperties(None)):
        fields["flags"] = vk.VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR
        fields["ppEnabledExtensionNames"] = [_PORTABILITY]
    return vk.vkCreateInstance(new.InstanceCreateInfo(**fields), None)


def adapters() -> list[Adapter]:
    return _adapters(switches.disabled())


@cache
def _adapters(disabled: frozenset[str]) -> list[Adapter]:
    glslang.identity()  # without a compiler, no device is usable
    found: list[Adapter] = []
    try:
        for handle in vk.vkEnumeratePhysicalDevices(_instance()):
            if adapter := _describe(handle, len(found), disabled):
                found.append(adapter)
    except vk.VkError as error:
        raise DeviceError(f"{_NO_DRIVER} ({type(error).__name__})") from error
    if not found:
        raise DeviceError(_NO_DRIVER)
    return found


def _has(handle: Any, features: Features) -> bool:
    new = Structs()
    chain = new.chain({name: {} for name in ("PhysicalDeviceFeatures2", *features)})
    vk.vkGetPhysicalDeviceFeatures2(handle, chain["PhysicalDeviceFeatures2"])
    return all(getattr(chain[name], flag) for name, flags in features.items() for flag in flags)


def _properties(handle: Any, name: str) -> Any:
    new = Structs()
    chain = new.chain({"PhysicalDeviceProperties2": {}, name: {}})
    vk.vkGetPhysicalDeviceProperties2(handle, chain["PhysicalDeviceProperties2"])
    return chain[name]


def _driver(handle: Any) -> int:
    return _properties(handle, "PhysicalDeviceDriverProperties").driverID


def _has_pointers(handle: Any) -> bool:
    return _driver(handle) == vk.VK_DRIVER_ID_MESA_LLVMPIPE and _has(handle, _POINTER_FEATURES)


def _float_limits(handle: Any, wants_halves: bool) -> dict[str, Any]:
    """A mode that cannot be set for 16 bits alone would change float32 arithmetic too."""
    controls = _properties(handle, "PhysicalDeviceFloatControlsProperties")
    tied = vk.VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE
    rounds = controls.shaderRoundingModeRTEFloat16 and controls.roundingModeIndependence != tied
    exact_halves = rounds and controls.shaderSignedZeroInfNanPreserveFloat16
    has_halves = wants_halves and _has(handle, _HALF_FEATURES)
    # SwiftShader respects infinity and NaN unasked, and when asked it can take all memory to compile a long shader.
    is_swiftshader = _driver(handle) == vk.VK_DRIVER_ID_GOOGLE_SWIFTSHADER
    return {
        "half_arithmetic": has_halves,
        "half_storage": bool(has_halves and exact_halves),
        "special_values": bool(controls.shaderSignedZeroInfNanPreserveFloat32) and not is_swiftshader,
        "half_subnormals": bool(controls.shaderDenormPreserveFloat16 and controls.denormBehaviorIndependence != tied),
    }


def _emulates_matrices(handle: Any) -> bool:
    """AMD's own drivers list them on chips that have none. Those that do also have dot products of mixed signs."""
    if _driver(handle) not in _AMD_DRIVERS:
        return False
    speeds = _properties(handle, "PhysicalDeviceShaderIntegerDotProductProperties")
    return not speeds.integerDotProduct4x8BitPackedMixedSignednessAccelerated


def _matrix_limits(handle: Any, extensions: Collection[str]) -> dict[str, Any]:
    if _MATRIX_EXTENSION not in extensions or not _has(handle, _MATRIX_FEATURES) or _emulates_matrices(handle):
        return {}
    if not glslang.supports("GL_KHR_cooperative_matrix"):
        return {}
    name = "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"
    query = vk.ffi.cast(f"PFN_{name}", vk.lib.vkGetInstanceProcAddr(_instance(), name.encode()))
    count = vk.ffi.new("uint32_t*")
    query(handle, count, vk.ffi.NULL)
    blank = {"sType": vk.VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR}
    offered = vk.ffi.new("VkCooperativeMatrixPropertiesKHR[]", [blank] * count[0])
    query(handle, count, offered)
    has_bfloat16 = _BFLOAT16_EXTENSION in extensions and _has(handle, _BFLOAT16_FEATURES)
    usable = {
        "float16": True,
        "int8": _has(handle, _INT8_FEATURES),
        "bfloat16": has_bfloat16 and glslang.supports("GL_EXT_bfloat16"),
    }
    plain = [m for m in offered if m.scope == vk.VK_SCOPE_SUBGROUP_KHR and not m.saturatingAccumulation]
    limits = {}
    for dtype, (factor, total) in _MATRIX_TYPES.items():
        matching = [m for m in plain if (m.AType, m.BType, m.CType, m.ResultType) == (factor, factor, total, total)]
        limits[MATRIX_LIMITS[dtype]] = tuple((m.MSize, m.NSize, m.KSize) for m in matching if usable[dtype])
    return limits


def _cores(handle: Any, extensions: Collection[str]) -> int:
    counts = (getattr(_properties(handle, name), count) for e, (name, count) in _CORE_COUNTS.items() if e in extensions)
    return next(counts, 0)


def _has_fast_dots(handle: Any) -> bool:
    speeds = _properties(handle, "PhysicalDeviceShaderIntegerDotProductProperties")
    return bool(speeds.integerDotProduct4x8BitPackedSignedAccelerated)


def _subgroup_limits(handle: Any) -> dict[str, Any]:
    subgroups = _properties(handle, "PhysicalDeviceSubgroupProperties")
    operations = subgroups.supportedOperations
    return {
        "subgroup_size": subgroups.subgroupSize if operations & vk.VK_SUBGROUP_FEATURE_ARITHMETIC_BIT else 0,
        "subgroup_broadcast": bool(operations & vk.VK_SUBGROUP_FEATURE_BALLOT_BIT),
    }


def _limits(
    handle: Any, native: Any, version: tuple[int, int], extensions: Collection[str], disabled: Collection[str]
) -> Limits:
    """The driver is not asked about a feature that is `disabled`, as some crash at the question."""
    optional: dict[str, Any] = {}
    if "subgroups" not in disabled:
        optional |= _subgroup_limits(handle)
        if version >= (1, 3) and "matrices" not in disabled:
            optional |= _matrix_limits(handle, extensions)
        if version >= (1, 2) and "pointers" not in disabled:
            optional["pointers"] = _has_pointers(handle)
    if version >= (1, 2) and glslang.supports("GL_EXT_spirv_intrinsics"):
        optional |= _float_limits(handle, wants_halves="float16" not in disabled)
    if (_DOT_EXTENSION in extensions or version >= (1, 3)) and "dots" not in disabled:
        optional["integer_dots"] = _has(handle, _DOT_FEATURES) and glslang.supports("GL_EXT_integer_dot_product")
    binding = min(native.maxStorageBufferRange, 2**31 - 1)
    limits = Limits(
        storage_buffers=min(native.maxPerStageDescriptorStorageBuffers, 16),
        invocations=min(native.maxComputeWorkGroupInvocations, native.maxComputeWorkGroupSize[0]),
        shared_bytes=native.maxComputeSharedMemorySize,
        binding_bytes=binding,
        texel_buffers=native.maxTexelBufferElements * 4 >= binding,
        **optional,
    )
    return switches.without(limits, disabled)


def transfer_family(flags: Sequence[int], compute_family: int) -> int | None:
    """Given each family's flags, another one to copy on: a copy engine, or else one that computes but cannot draw."""
    others = [family for family in range(len(flags)) if family != compute_family]
    engines = [family for family in others if flags[family] | vk.VK_QUEUE_SPARSE_BINDING_BIT == _COPIES]
    computing = [family for family in others if flags[family] & ~_COPIES == vk.VK_QUEUE_COMPUTE_BIT]
    return next(iter(engines + computing), None)


def _describe(handle: Any, index: int, disabled: Collection[str]) -> Adapter | None:
    properties = vk.vkGetPhysicalDeviceProperties(handle)
    families = vk.vkGetPhysicalDeviceQueueFamilyProperties(handle)
    compute_families = [i for i, family in enumerate(families) if family.queueFlags & vk.VK_QUEUE_COMPUTE_BIT]
    version = vk.VK_VERSION_MAJOR(properties.apiVersion), vk.VK_VERSION_MINOR(properties.apiVersion)
    if version < (1, 1) or not compute_families:
        return None
    extensions = {entry.extensionName for entry in vk.vkEnumerateDeviceExtensionProperties(handle, None)}
    driver = f"{properties.driverVersion:#x}"
    if "VK_KHR_driver_properties" in extensions:
        driver = vk.ffi.string(_properties(handle, "PhysicalDeviceDriverProperties").driverInfo).decode()
    limits = _limits(handle, properties.limits, version, extensions, disabled)
    kind = _KINDS.get(properties.deviceType, "integrated")
    name, sizes_subgroups = properties.deviceName, False
    if any(getattr(limits, shapes) for shapes in MATRIX_LIMITS.values()):
        sizes = _properties(handle, "PhysicalDeviceSubgroupSizeControlProperties")
        sizes_subgroups = bool(sizes.requiredSubgroupSizeStages & vk.VK_SHADER_STAGE_COMPUTE_BIT)
        if sizes_subgroups and family_of(name) == "intel":  # its lanes share registers, so a wide subgroup spills
            limits = replace(limits, subgroup_size=sizes.minSubgroupSize)
    driver = f"Vulkan {version[0]}.{version[1]} {driver}".strip()
    fast_dots = limits.integer_dots and _has_fast_dots(handle)
    fast_pointers = limits.pointers and properties.driverVersion >= _FAST_POINTERS
    info = DeviceInfo("vulkan", index, name, driver, kind, limits, _cores(handle, extensions), fast_dots, fast_pointers)
    tick, bits = properties.limits.timestampPeriod * 1e-9, families[compute_families[0]].timestampValidBits
    cache_id = f"{info} {bytes(properties.pipelineCacheUUID).hex()} {glslang.identity()}"
    copying = None
    if kind == "discrete" and "transfer_queue" not in disabled:
        copying = transfer_family([family.queueFlags for family in families], compute_families[0])
    return Adapter(handle, info, compute_families[0], tick, bits, cache_id, extensions, sizes_subgroups, copying)
