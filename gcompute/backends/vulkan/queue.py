"""A queue whose submits each have a fence."""

from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import vulkan as vk

from gcompute.backends.base import Fence
from gcompute.backends.vulkan.pipelines import create

_MAX_IN_FLIGHT = 256  # submits; one more waits for the oldest
_SECOND = 10**9


def check(status: int) -> None:
    """Raise for the result of a raw call. Those cost a tenth of what the package's wrappers do."""
    if status:
        raise vk.exception_codes[status]


class Batch:
    """Command buffers that are submitted together."""

    def __init__(self, command_buffers: Sequence[Any]) -> None:
        self.buffers = vk.ffi.new("VkCommandBuffer[]", command_buffers)
        self.description = vk.ffi.new("VkSubmitInfo*", {"sType": vk.VK_STRUCTURE_TYPE_SUBMIT_INFO})
        self.description.commandBufferCount, self.description.pCommandBuffers = len(self.buffers), self.buffers


class Queue:
    def __init__(self, device: Any, family: int) -> None:
        self._device, self._handle = device, vk.vkGetDeviceQueue(device, family, 0)
        self.undo = ExitStack()  # destroys the fences
        self._free_fences: list[Any] = []  # each is an array of one fence
        self._in_flight: deque[tuple[Fence, Any]] = deque()
        self._uncertain = False  # Ctrl-C or an error came during a submit, which may or may not have been made

    def submit(self, batch: Batch, fence: Fence) -> None:
        if self._in_flight:
            self.reached(self._in_flight[0][0], wait=len(self._in_flight) >= _MAX_IN_FLIGHT)
        elif self._uncertain:
            self._drain()
        vk_fence = self._free_fences.pop() if self._free_fences else self._new_fence()
        self._uncertain = True
        check(vk.lib.vkQueueSubmit(self._handle, 1, batch.description, vk_fence[0]))
        self._in_flight.append((fence, vk_fence))
        self._uncertain = False

    def reached(self, fence: Fence, wait: bool) -> bool:
        if self._uncertain:
            self._drain()
        while self._in_flight and self._in_flight[0][0] <= fence:
            vk_fence = self._in_flight[0][1]
            if wait:
                self._wait(vk_fence)
            elif (status := vk.lib.vkGetFenceStatus(self._device, vk_fence[0])) == vk.VK_NOT_READY:
                return False
            else:
                check(status)
            self._in_flight.popleft()
            check(vk.lib.vkResetFences(self._device, 1, vk_fence))
            self._free_fences.append(vk_fence)
        return True

    def _wait(self, vk_fence: Any) -> None:
        while (status := vk.lib.vkWaitForFences(self._device, 1, vk_fence, True, _SECOND)) == vk.VK_TIMEOUT:
            pass  # back in Python now and then, so that Ctrl-C is heard
        check(status)

    def _drain(self) -> None:
        check(vk.lib.vkQueueWaitIdle(self._handle))
        self._uncertain = False

    def _new_fence(self) -> Any:
        return vk.ffi.new("VkFence[1]", [create(self._device, "Fence", vk.VkFenceCreateInfo(), self.undo)])
