"""The Vulkan back end, on the `vulkan` package."""

from gcompute.backends.info import DeviceInfo
from gcompute.backends.vulkan.adapters import adapters
from gcompute.backends.vulkan.backend import VulkanBackend


def devices() -> list[DeviceInfo]:
    return [adapter.info for adapter in adapters()]


def open_device(index: int) -> VulkanBackend:
    return VulkanBackend(adapters()[index])
