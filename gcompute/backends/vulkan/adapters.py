"""The Vulkan instance, and what each physical device offers."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import vulkan as vk

from gcompute.backends.info import DeviceInfo, Kind, Limits
from gcompute.backends.vulkan import glslang
from gcompute.backends.vulkan.structs import Structs
from gcompute.core.errors import DeviceError

_NO_DRIVER = (
    "no Vulkan 1.1 device was found: install your GPU's Vulkan driver, or Mesa's "
    "(Debian, Ubuntu: apt install mesa-vulkan-drivers)"
)
_KINDS: dict[int, Kind] = {
    vk.VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU: "discrete",
    vk.VK_PHYSICAL_DEVICE_TYPE_CPU: "software",
}
_MATRIX_EXTENSION = "VK_KHR_cooperative_matrix"
_HALF_FEATURES = {"PhysicalDevice16BitStorageFeatures": ["storageBuffer16BitAccess"]}
_MATRIX_FEATURES = {
    "PhysicalDeviceCooperativeMatrixFeaturesKHR": ["cooperativeMatrix"],
    "PhysicalDeviceShaderFloat16Int8Features": ["shaderFloat16"],
    "PhysicalDeviceVulkanMemoryModelFeatures": ["vulkanMemoryModel", "vulkanMemoryModelDeviceScope"],
    "PhysicalDeviceSubgroupSizeControlFeatures": ["computeFullSubgroups"],
}


@dataclass(frozen=True)
class Adapter:
    handle: Any
    info: DeviceInfo
    family: int  # of the compute queue
    tick_seconds: float
    tick_bits: int
    cache_id: str  # changes when the driver can no longer read its pipeline caches

    def open(self) -> Any:
        """A logical device with the features that `info.limits` promises."""
        limits, new = self.info.limits, Structs()
        wanted = (_HALF_FEATURES if limits.half_storage else {}) | (_MATRIX_FEATURES if limits.matrix_shapes else {})
        queue = new.DeviceQueueCreateInfo(queueFamilyIndex=self.family, pQueuePriorities=[1.0])
        extensions = [_MATRIX_EXTENSION] if limits.matrix_shapes else None
        chain = new.chain(
            {"DeviceCreateInfo": {"pQueueCreateInfos": [queue], "ppEnabledExtensionNames": extensions}}
            | {name: dict.fromkeys(flags, True) for name, flags in wanted.items()}
        )
        return vk.vkCreateDevice(self.handle, chain["DeviceCreateInfo"], None)


@cache
def _instance() -> Any:
    new = Structs()
    application = new.ApplicationInfo(pEngineName="gcompute", apiVersion=vk.VK_MAKE_VERSION(1, 3, 0))
    return vk.vkCreateInstance(new.InstanceCreateInfo(pApplicationInfo=application), None)


@cache
def adapters() -> list[Adapter]:
    glslang.library_path()
    found: list[Adapter] = []
    try:
        for handle in vk.vkEnumeratePhysicalDevices(_instance()):
            if adapter := _describe(handle, len(found)):
                found.append(adapter)
    except vk.VkError as error:
        raise DeviceError(f"{_NO_DRIVER} ({type(error).__name__})") from error
    if not found:
        raise DeviceError(_NO_DRIVER)
    return found


def _has(handle: Any, features: dict[str, list[str]]) -> bool:
    new = Structs()
    chain = new.chain({name: {} for name in ("PhysicalDeviceFeatures2", *features)})
    vk.vkGetPhysicalDeviceFeatures2(handle, chain["PhysicalDeviceFeatures2"])
    return all(getattr(chain[name], flag) for name, flags in features.items() for flag in flags)


def _matrix_shapes(handle: Any) -> tuple[tuple[int, int, int], ...]:
    if not _has(handle, _MATRIX_FEATURES):
        return ()
    name = "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"
    query = vk.ffi.cast(f"PFN_{name}", vk.lib.vkGetInstanceProcAddr(_instance(), name.encode()))
    count = vk.ffi.new("uint32_t*")
    query(handle, count, vk.ffi.NULL)
    blank = {"sType": vk.VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR}
    offered = vk.ffi.new("VkCooperativeMatrixPropertiesKHR[]", [blank] * count[0])
    query(handle, count, offered)
    half, single = vk.VK_COMPONENT_TYPE_FLOAT16_KHR, vk.VK_COMPONENT_TYPE_FLOAT32_KHR
    wanted = half, half, single, single, vk.VK_SCOPE_SUBGROUP_KHR
    return tuple(
        (m.MSize, m.NSize, m.KSize) for m in offered if (m.AType, m.BType, m.CType, m.ResultType, m.scope) == wanted
    )


def _describe(handle: Any, index: int) -> Adapter | None:
    properties = vk.vkGetPhysicalDeviceProperties(handle)
    families = vk.vkGetPhysicalDeviceQueueFamilyProperties(handle)
    computing = [i for i, family in enumerate(families) if family.queueFlags & vk.VK_QUEUE_COMPUTE_BIT]
    if properties.apiVersion < vk.VK_MAKE_VERSION(1, 1, 0) or not computing:
        return None
    extensions = {entry.extensionName for entry in vk.vkEnumerateDeviceExtensionProperties(handle, None)}
    named = ["PhysicalDeviceDriverProperties"] if "VK_KHR_driver_properties" in extensions else []
    new = Structs()
    chain = new.chain({name: {} for name in ("PhysicalDeviceProperties2", "PhysicalDeviceSubgroupProperties", *named)})
    vk.vkGetPhysicalDeviceProperties2(handle, chain["PhysicalDeviceProperties2"])
    driver = vk.ffi.string(chain[named[0]].driverInfo).decode() if named else f"{properties.driverVersion:#x}"
    subgroups, native = chain["PhysicalDeviceSubgroupProperties"], properties.limits
    arithmetic = subgroups.supportedOperations & vk.VK_SUBGROUP_FEATURE_ARITHMETIC_BIT
    matrices = _MATRIX_EXTENSION in extensions and properties.apiVersion >= vk.VK_MAKE_VERSION(1, 3, 0)
    binding = min(native.maxStorageBufferRange, 2**31 - 1)
    limits = Limits(
        storage_buffers=min(native.maxPerStageDescriptorStorageBuffers, 16),
        invocations=min(native.maxComputeWorkGroupInvocations, native.maxComputeWorkGroupSize[0]),
        shared_bytes=native.maxComputeSharedMemorySize,
        binding_bytes=binding,
        texel_buffers=native.maxTexelBufferElements * 4 >= binding,
        half_storage=_has(handle, _HALF_FEATURES),
        subgroup_size=subgroups.subgroupSize if arithmetic else 0,
        matrix_shapes=_matrix_shapes(handle) if matrices else (),
    )
    version = f"Vulkan {vk.VK_VERSION_MAJOR(properties.apiVersion)}.{vk.VK_VERSION_MINOR(properties.apiVersion)}"
    kind = _KINDS.get(properties.deviceType, "integrated")
    info = DeviceInfo("vulkan", index, properties.deviceName, f"{version} {driver}".strip(), kind, limits)
    tick, bits = native.timestampPeriod * 1e-9, families[computing[0]].timestampValidBits
    return Adapter(handle, info, computing[0], tick, bits, f"{info} {bytes(properties.pipelineCacheUUID).hex()}")
