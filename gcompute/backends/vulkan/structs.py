"""Vulkan structures that stay alive while they are needed."""

from collections.abc import Callable
from typing import Any

import vulkan as vk

BFLOAT16_FEATURES = "PhysicalDeviceShaderBfloat16FeaturesKHR"
# That structure is newer than the `vulkan` package. This one has the same three flags' layout, so it stands in.
_SUBSTITUTES = {BFLOAT16_FEATURES: ("PhysicalDeviceVulkanMemoryModelFeatures", 1000141000)}
BFLOAT16_TYPE, BFLOAT16_MATRICES = "vulkanMemoryModel", "vulkanMemoryModelAvailabilityVisibilityChains"


class Structs:
    """Makes structures (`new.SubmitInfo(...)`) and keeps each for as long as it lives itself.

    A structure nested by value is copied without what its pointers own, so every one is made through this.
    """

    def __init__(self) -> None:
        self._alive: list[Any] = []

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def make(**fields: Any) -> Any:
            known = name
            if name in _SUBSTITUTES:
                known, fields["sType"] = _SUBSTITUTES[name]
            struct = getattr(vk, f"Vk{known}")(**fields)
            self._alive.append((struct, fields))
            return struct

        return make

    def chain(self, structs: dict[str, dict[str, Any]]) -> dict[str, Any]:
        """Structures by name, each the pNext of the one before it."""
        made: dict[str, Any] = {}
        following = None
        for name, fields in reversed(structs.items()):
            following = made[name] = getattr(self, name)(pNext=following, **fields)
        return made
