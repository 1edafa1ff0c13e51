"""Makes a software Vulkan driver as unforgiving as a GPU.

Its arithmetic takes every liberty that the specification allows. A stray index or a race in shared memory, which a
CPU driver would let pass, is reported. And it can pose as having any subgroups and cooperative matrices.
"""

import weakref
from dataclasses import replace
from unittest import mock

import numpy as np

from gcompute.backends.commands import Binding, Dispatch, Pipeline, Shader
from tests.gpu_like import accesses, arithmetic, matrices

_MARK = "// With a GPU's arithmetic.\n"  # which also keeps these pipelines apart in the disk cache


def with_doubles():
    """A context in which devices are opened with doubles, as multiply-adds are fused in those."""
    import vulkan as vk  # not above: some tests import the harness with the loader hidden

    create = vk.vkCreateDevice

    def created(physical, description, callbacks):
        description.pEnabledFeatures.shaderFloat64 = True
        return create(physical, description, callbacks)

    return mock.patch.object(vk, "vkCreateDevice", created)


def pose_with_matrices(device, maker):
    name, subgroup, half, byte = matrices.MAKERS[maker]
    shapes = {"matrix_shapes": (half,), "bfloat16_matrix_shapes": (half,), "int8_matrix_shapes": (byte,)}
    limits = replace(device.info.limits, subgroup_size=subgroup, shared_bytes=64 << 10, **shapes)
    device.info = replace(device.info, name=name, kind="discrete", limits=limits)


class Checker:
    """Runs a checking version of each of a back end's shaders. Each has one more buffer, for its report."""

    def __init__(self, backend):
        self.backend, self.compile_plainly, self.record_plainly = backend, backend.compile, backend.record
        self.checking = weakref.WeakKeyDictionary()
        self.arrays = []  # the names that reports refer to
        with backend.active():
            self.report = backend.upload(bytes(16))
        backend.compile, backend.record = self.compile, self.record

    def rewritten(self, shader):
        source = matrices.emulated(shader.source, shader.subgroup_size) if shader.subgroup_size else shader.source
        return Shader(accesses.checked(source, len(shader.accesses), self.arrays) + _MARK, (*shader.accesses, "write"))

    def compile(self, shaders):
        from gcompute.backends.vulkan import glslang

        plain = glslang.spirv
        with mock.patch.object(glslang, "spirv", lambda source: arithmetic.loosened(plain(source))):
            compiled = list(self.compile_plainly([self.rewritten(shader) for shader in shaders]))
        for shader, checking in zip(shaders, compiled, strict=True):
            pipeline = Pipeline(shader, None)
            self.checking[pipeline] = checking
            yield pipeline

    def record(self, commands, *rest):
        return self.record_plainly([self.swapped(c) if isinstance(c, Dispatch) else c for c in commands], *rest)

    def swapped(self, dispatch):
        bindings = (*dispatch.bindings, Binding(self.report, ""))
        return dispatch._replace(pipeline=self.checking[dispatch.pipeline], bindings=bindings)

    def check(self):
        with self.backend.active():
            with self.backend.mapped(self.report, write=False) as memory:
                fault, array, index, length = memory[:16].view(np.int32).tolist()
            if fault:
                with self.backend.mapped(self.report, write=True) as memory:
                    memory.fill(0)
        assert not fault, f"{accesses.FAULTS[fault]} at {self.arrays[array]}[{index}], of {length}"
