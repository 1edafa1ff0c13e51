"""A second queue, on which a discrete GPU's copy engine moves data while its shaders run."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import vulkan as vk

from gcompute.backends.commands import Copy
from gcompute.backends.vulkan import recording
from gcompute.backends.vulkan.pipelines import create
from gcompute.backends.vulkan.queue import Batch, check


class TransferQueue:
    """The host waits for each transfer, which orders it against the compute queue's work with no semaphore."""

    def __init__(self, device: Any, family: int, undo: ExitStack) -> None:
        self._device, self._handle = device, vk.vkGetDeviceQueue(device, family, 0)
        self._pool = create(device, "CommandPool", vk.VkCommandPoolCreateInfo(queueFamilyIndex=family), undo)

    def record(self, copies: Sequence[Copy], undo: ExitStack) -> Batch:
        buffer = recording.command_buffer(self._device, self._pool, undo)
        recording.record_transfers(buffer, copies)
        return Batch([buffer])

    def run(self, batch: Batch) -> None:
        try:
            check(vk.lib.vkQueueSubmit(self._handle, 1, batch.description, vk.ffi.NULL))
        finally:  # even after Ctrl-C, as no fence keeps the memory from being freed
            check(vk.lib.vkQueueWaitIdle(self._handle))
