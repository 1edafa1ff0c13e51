"""Checks a function against the reference, in every variant, on a device whose memory is poisoned and guarded."""

import os
import re
import subprocess
import sys
import textwrap
import weakref
import zlib
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from gcompute import Device, Limits, reference
from gcompute.backends import parse_device
from gcompute.backends.commands import ALIGNMENT, Block, Dispatch
from gcompute.core import dtypes
from tests import gpu_like

BACKENDS = os.environ.get("GCOMPUTE_TEST_DEVICES", "gles,vulkan").split(",")
ALL_LIKE_GPUS = "GCOMPUTE_TEST_GPU_LIKE" in os.environ
GUARD = 1024
POISON = 0xFF  # NaN in every float dtype
_LIMITS = {"minimum": "minimum", "tiny": Limits(binding_bytes=4096, groups=40)}


def setups(*flavours):
    return [f"{backend}-{flavour}".rstrip("-") for flavour in flavours for backend in BACKENDS]


def open_device(name, like_gpu=ALL_LIKE_GPUS):
    """A back end, perhaps with other limits, or taking the kernels of another class: as in vulkan-discrete."""
    address, _, flavour = name.partition("-")
    with gpu_like.with_doubles() if like_gpu else nullcontext():
        device = Device(*parse_device(address), limits=_LIMITS.get(flavour))
    if flavour in ("integrated", "discrete"):
        device.info = replace(device.info, kind=flavour, fast_dots=True)
    elif like_gpu:
        device.info = replace(device.info, kind="integrated")
    device.guards = Guards(device, gpu_like.Checker(device.backend) if like_gpu else None)
    return device


class Guards:
    """Surrounds every allocation with poison, and checks every dispatch against the device's stated limits."""

    def __init__(self, device, checker=None):
        self.backend, self.limits, self.checker = device.backend, device.info.limits, checker
        self.outer = weakref.WeakKeyDictionary()
        self.allocate_plainly, self.record_plainly = self.backend._allocate, self.backend.record
        self.backend._allocate, self.backend.record = self.allocate, self.record

    def allocate(self, nbytes, staging):
        if staging:
            return self.allocate_plainly(nbytes, staging)
        outer, free = self.allocate_plainly(nbytes + 2 * GUARD, staging)
        with self.backend.mapped(outer, write=True) as memory:
            memory.fill(POISON)
        self.backend.wait(self.backend.submitted)
        block = Block(outer.buffer, outer.offset + GUARD, nbytes)
        self.outer[block] = outer
        return block, free

    def record(self, commands, *rest):
        return self.record_plainly([self.checked(c) if isinstance(c, Dispatch) else c for c in commands], *rest)

    def checked(self, dispatch):
        source = dispatch.pipeline.shader.source
        assert len(dispatch.bindings) <= self.limits.storage_buffers
        assert max(dispatch.groups) <= self.limits.groups
        assert int(re.search(r"local_size_x = (\d+)", source)[1]) <= self.limits.invocations
        return dispatch._replace(
            bindings=tuple(binding._replace(block=self.widened(binding.block)) for binding in dispatch.bindings)
        )

    def widened(self, block):
        """Drivers drop writes past a binding, so the last one in an allocation is stretched over the guard zone."""
        assert block.offset % ALIGNMENT == 0 and 0 < block.nbytes <= self.limits.binding_bytes
        whole = block
        while whole.owner:
            whole = whole.owner
        assert whole.offset <= block.offset and block.offset + block.nbytes <= whole.offset + whole.nbytes
        room = whole.offset + whole.nbytes + GUARD - block.offset
        last = room - block.nbytes < GUARD + ALIGNMENT
        return block.part(0, room) if last and not self.checker and room <= self.limits.binding_bytes else block

    def check(self):
        if self.checker:
            self.checker.check()
        with self.backend.active():
            for outer in list(self.outer.values()):
                with self.backend.mapped(outer, write=False) as memory:
                    intact = (memory[:GUARD] == POISON).all() and (memory[-GUARD:] == POISON).all()
                assert intact, "a guard zone was overwritten"


def values(shape, dtype="float32", seed=None):
    """Random values that are exact in the dtype."""
    rng, dtype = (
        np.random.default_rng(zlib.crc32(repr(shape).encode()) if seed is None else seed),
        dtypes.as_dtype(dtype),
    )
    return (rng.integers(-128, 128, shape) if dtypes.is_integer(dtype) else rng.standard_normal(shape)).astype(dtype)


def poisoned(device, array, channels_last=False):
    """A tensor whose padding holds NaN."""
    tensor = device.empty(array.shape, array.dtype, channels_last=channels_last)
    with device.backend.active(), device.backend.mapped(tensor.block, write=True) as memory:
        memory.fill(POISON)
        tensor.view.array(memory.view(tensor.dtype))[...] = array
    return tensor


def reference_of(function):
    special = {"DepthwiseConv3x3": reference.depthwise_conv3x3, "MatMul": reference.matmul, "Slice": lambda x, i: x[i]}
    return special.get(function.__name__) or getattr(
        reference, re.sub("(?<=.)([A-Z])", r"_\1", function.__name__).lower()
    )


def check(device, function, x, *args, variants=None, channels_last=False, tensors=(), expected=None, **options):
    """Run `function` in every variant that accepts the problem, or those that `variants(names)` picks.

    Arrays are given channels-first. `tensors` names the arguments, by position or keyword, to pass as Tensors.
    """
    if expected is None:
        expected = reference_of(function)(x, *args, **options)

    def arranged(array):
        return np.moveaxis(array, 1, -1) if channels_last and np.ndim(array) == x.ndim > 2 else array

    def operand(key, value):
        value = arranged(value) if isinstance(value, np.ndarray) else value
        return poisoned(device, value, channels_last) if key in tensors else value

    source, instance = poisoned(device, arranged(x), channels_last), function()
    args = [operand(i, value) for i, value in enumerate(args)]
    options = {name: operand(name, value) for name, value in options.items()}

    def verify(variant):
        out = instance.configure(source, *args, variant=variant, **options)
        instance.run()
        result = out.numpy()
        assert variant in (None, instance.variant)
        assert reference.matches(result, arranged(expected)), (
            f"{instance.variant} is off by {reference.error(result, arranged(expected))}"
        )
        device.guards.check()
        return result

    result = verify(None)
    for name in (variants or list)([name for name in instance.variants if name != instance.variant]):
        verify(name)
    assert source.numpy().tobytes() == arranged(x).tobytes(), "the input was changed"
    return result


def default_only(names):
    return []


def python(code, *arguments, **environment):
    """Run a program in a fresh interpreter, without the validation layer."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(("VK_INSTANCE", "VK_LAYER"))}
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, env=env | environment)
