"""Vulkan structures that stay alive while they are needed."""

from collections.abc import Callable
from typing import Any

import vulkan as vk


class Structs:
    """Makes structures (`new.SubmitInfo(...)`) and keeps each for as long as it lives itself.

    A structure nested by value is copied without what its pointers own, so every one is made through this.
    """

    def __init__(self) -> None:
        self._alive: list[Any] = []

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def make(**fields: Any) -> Any:
            struct = getattr(vk, f"Vk{name}")(**fields)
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
