"""Choosing devices; threads, processes and lifetimes; and failing drivers."""

import concurrent.futures
import ctypes
import gc as collector
import time
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

import gcompute as gc
from gcompute import Device, DeviceError, backends
from gcompute.apps import cli
from gcompute.backends.names import kind_of
from tests.harness import python, values
from tests.models import model


def doubles(device, n=1000):
    x, double = device.tensor(np.arange(n, dtype=np.float32)), gc.Arithmetic()
    out = double.configure(x, "mul", 2)
    double.run()
    return (out.numpy() == 2 * np.arange(n)).all()


def test_both_back_ends_are_listed():
    assert {info.backend for info in gc.devices()} == {"gles", "vulkan"}
    assert all(info.driver.startswith("OpenGL ES") for info in gc.devices() if info.backend == "gles")


def test_choosing_a_device(monkeypatch):
    monkeypatch.setenv("GCOMPUTE_DEVICE", "vulkan:0")
    assert Device().info.backend == "vulkan"
    assert Device("gles", limits="minimum").info.limits == gc.Limits(4, 128, 16384, 2**27, 65535)
    with pytest.raises(DeviceError, match="no device has index 99"):
        Device("gles", 99)
    with pytest.raises(ValueError, match="backend must be one of gles, vulkan"):
        Device("cuda")
    with pytest.raises(ValueError, match="storage_buffers must be at least 4"):
        gc.Limits(storage_buffers=1)
    monkeypatch.setenv("GCOMPUTE_DEVICE", "gpu")
    with pytest.raises(ValueError, match="GCOMPUTE_DEVICE must be"):
        Device()


@pytest.mark.parametrize(
    ("renderer", "kind"),
    [
        ("llvmpipe (LLVM 15.0.6, 256 bits)", "software"),
        ("NVIDIA H100 80GB HBM3/PCIe/SSE2", "discrete"),
        ("AMD Radeon RX 6800 (navi21, LLVM 15.0.6)", "discrete"),
        ("NVIDIA Tegra Orin (nvgpu)/integrated", "integrated"),
        ("Mesa Intel(R) Xe Graphics (TGL GT2)", "integrated"),
        ("V3D 7.1", "integrated"),
        ("AMD Radeon VII (radeonsi, vega20, ACO, DRM 3.61)", "discrete"),
        ("AMD Radeon VII", "discrete"),
        ("AMD Radeon (TM) R9 390 Series", "discrete"),
        ("AMD Radeon R9 Fury Series", "discrete"),
        ("AMD Instinct MI210 (radeonsi, mi200, ACO, DRM 3.61)", "discrete"),
        ("AMD Radeon Instinct MI25", "discrete"),
        ("AMD Radeon Graphics (radeonsi, navi31, ACO, DRM 3.61)", "discrete"),
        ("AMD Radeon Graphics (radeonsi, renoir, ACO, DRM 3.61)", "integrated"),
        ("AMD Radeon R7 Graphics (radeonsi, kaveri, ACO, DRM 3.61)", "integrated"),
        ("AMD Radeon RX Vega 10 Graphics (radeonsi, raven, ACO, DRM 3.61)", "integrated"),
        ("Mesa Intel(R) Arc(tm) A770 Graphics (DG2)", "discrete"),
        ("Intel(R) Arc(tm) Pro A40/A50 Graphics", "discrete"),
        ("Mesa Intel(R) Arc(tm) Pro B60 Graphics (BMG G21)", "discrete"),
        ("Mesa Intel(R) Graphics (BMG G31)", "discrete"),
        ("Mesa Intel(R) Arc(tm) Graphics (MTL)", "integrated"),
        ("Intel(R) Arc(TM) 140V GPU (16GB)", "integrated"),
        ("Mesa Intel(R) Arc(tm) B390 (PTL)", "integrated"),
        ("Mesa Intel(R) Arc(tm) Pro B370 (PTL)", "integrated"),
        ("NV137", "discrete"),
        ("NV12B", "integrated"),
    ],
)
def test_gl_renderers_are_classed(renderer, kind):
    assert kind_of(renderer) == kind


@pytest.mark.parametrize(
    ("before", "environment", "choice", "words"),
    [
        ("", {"__EGL_VENDOR_LIBRARY_FILENAMES": "/none", "VK_ICD_FILENAMES": "/none"}, None, "apt install libegl1"),
        ("", {"VK_ICD_FILENAMES": "/none"}, "vulkan", "apt install mesa-vulkan-drivers"),
        ("sys.modules['slangpy'] = None", {"PATH": "/none"}, "vulkan", "apt install glslang-tools"),
        ("sys.modules['vulkan'] = None", {}, "vulkan", "'vulkan' extra"),
    ],
)
def test_what_is_missing_is_named(before, environment, choice, words):
    still_works = "print(gcompute.Device().info.backend)" if choice else ""
    run = python(f"import sys, gcompute\n{before}\n{still_works}\ngcompute.Device({choice!r})", **environment)
    assert "DeviceError" in run.stderr.splitlines()[-1] and words in run.stderr.splitlines()[-1]
    assert run.stdout.strip() == ("gles" if choice else "")


def test_windows_and_macos_are_sent_to_vulkan(monkeypatch):
    monkeypatch.setattr(gc.backends, "sys", SimpleNamespace(platform="win32"))
    assert {info.backend for info in gc.devices()} == {"vulkan"}
    with pytest.raises(DeviceError, match="not offered on Windows"):
        Device("gles")


def test_without_moderngl_vulkan_is_chosen_and_opengl_es_says_what_to_install():
    code = """
        import sys
        sys.modules["moderngl"] = None
        from tests.test_devices import Device, DeviceError, doubles
        print(Device().info.backend, doubles(Device()))
        for opening in (lambda: Device("gles"), Device.from_context):
            try:
                opening()
            except DeviceError as error:
                print(error)
    """
    chosen, *refusals = python(code).stdout.splitlines()
    assert chosen == "vulkan True" and ["pip install '.[gles]'" in line for line in refusals] == [True, True]


@pytest.mark.large
def test_a_phone_s_submits_hold_bounded_work(backend, monkeypatch):
    """However the work arrives: as one long recording, or as many short ones."""
    submits = [0]  # the dispatches in each

    def count(owner, name, dispatches=lambda *arguments: 0, ends=False):
        plain = getattr(owner, name)

        def counted(*arguments):
            submits[-1] += dispatches(*arguments)
            submits.extend([0] * ends)
            return plain(*arguments)

        monkeypatch.setattr(owner, name, counted)

    with Device(backend) as device:
        device.info = device.backend.info = replace(device.info, kind="integrated", name="Adreno (TM) 630")
        if backend == "gles":
            import moderngl

            count(moderngl.ComputeShader, "run", lambda *arguments: 1)
            count(device.backend.gl, "glFinish", ends=True)
        x, layers = device.tensor(np.ones((1, 128, 112, 112))), [gc.Conv() for _ in range(10)]
        for layer in layers:
            x = layer.configure(x, np.full((128, 128, 1, 1), 1 / 64), variant="direct_13x4")  # the fewest loads
        network = gc.Sequence(layers)
        if backend == "vulkan":
            programs = network._program, *(layer.program for layer in layers)
            pieces = {
                piece.handle.buffers[0]: piece.share for program in programs for piece in program.recording.pieces
            }
            one = layers[0].program.recording.pieces[0].share
            count(
                device.backend._queue,
                "submit",
                lambda batch, _: round(sum(map(pieces.get, batch.buffers)) / one),
                ends=True,
            )
        for work in ([network], layers):
            submits[:] = [0]
            for function in work:
                function.run()
            assert sum(submits) == 10 and max(submits) * layers[0].program.ops[0].flops <= 2**31
            assert len(submits) <= len(work) + 3
            assert x.item(0, 127, 111, 111) == 1024
        monkeypatch.undo()
        with device.profile() as report:
            network.run()
        assert len(report) == 10 and all(0 < entry.seconds < 60 for entry in report)


def test_each_dispatch_is_charged_its_own_work(backend):
    """A recurrent layer is one stage of many small dispatches."""
    text = "(float[100, 1, 256] x) => (float[] y) { y = LSTM<hidden_size = 256>(x, w, r) }"
    with Device(backend) as device:
        device.info = replace(device.info, kind="integrated")
        stages = gc.Model(model(text, w=(1, 1024, 256), r=(1, 1024, 256)), device).stages(np.ones((100, 1, 256), "f"))
    shares = [command.share for stage in stages for command in stage.commands]
    assert len(shares) > 100 and 0.05 < sum(shares) < 1


def test_two_devices_and_several_threads(backend):
    with Device(backend) as first, Device(backend) as second, concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert doubles(first) and doubles(second)
        assert all(pool.map(doubles, [first, first, second] * 20, range(500, 560)))


def test_other_threads_run_while_the_device_works(backend):
    with Device(backend) as device, concurrent.futures.ThreadPoolExecutor(1) as pool:
        conv = gc.Conv()
        conv.configure(device.tensor(np.ones((1, 256, 96, 96))), np.ones((256, 256, 3, 3)))
        ticks = [time.perf_counter()]
        work = pool.submit(lambda: (conv.run(), device.finish()))
        while not work.done():
            time.sleep(0.001)
            ticks.append(time.perf_counter())
        work.result()
    assert np.diff(ticks).max() < (ticks[-1] - ticks[0]) / 2


def test_a_texel_buffer_s_size_does_not_make_the_driver_compile_again(backend):
    with Device(backend) as device:
        for length in (4, 100, 1 << 14):
            negate = gc.Activate()
            out = negate.configure(device.tensor(np.ones(length)), "neg")
            negate.run()
            assert (out.numpy() == -1).all()
            for (block, _), access in negate.program.recording.commands[0].operands():
                assert access != "fetch" or block.nbytes >> 8 & 0xFF


def test_use_after_close(backend):
    with Device(backend) as device:
        x, relu = device.tensor([1.0]), gc.Activate()
        relu.configure(x, "relu")
        relu.run()
    device.close()
    assert device.allocated_bytes == 0
    for use in (
        x.numpy,
        relu.run,
        device.finish,
        lambda: x.write([2.0]),
        lambda: device.empty(1),
        lambda: relu.configure(x, "relu"),
    ):
        with pytest.raises(DeviceError, match="is closed"):
            use()


def test_dropped_objects_free_their_memory(backend):
    with Device(backend) as device:
        conv = gc.Conv()
        out = conv.configure(device.tensor(np.ones((1, 8, 64, 64))), np.ones((8, 8, 3, 3)))
        conv.run()
        assert device.allocated_bytes > 2 * 8 * 62 * 62 * 4
        del conv
        assert (out.numpy() == 72).all()
        del out
        assert device.allocated_bytes == 0


def test_ten_thousand_configures_level_off(backend):
    code = """
        import sys, numpy as np, gcompute as gc
        from tests.soak import resident_megabytes
        device, conv, weights = gc.Device(sys.argv[1]), gc.DepthwiseConv3x3(), np.ones((4, 3, 3))
        for i in range(10_000):
            conv.configure(device.empty((1, 4, 5 + i % 97, 5 + i // 97)), weights + i, variant="loop")
            if i in (2000, 9999):
                print(resident_megabytes(), device.allocated_bytes)
    """
    early, _, late, held = map(int, python(code, backend).stdout.split())
    assert late - early < 20
    assert held < 1 << 20


def test_a_forked_child_is_told_to_spawn(backend):
    code = """
        import os, sys, gcompute as gc
        x = gc.Device(sys.argv[1]).tensor([1.0])
        if os.fork() == 0:
            for use in (x.numpy, gc.Device):
                try:
                    use()
                except gc.DeviceError as error:
                    print("spawn" in str(error))
            sys.exit()
        print(os.wait()[1], x.numpy())
    """
    assert python(code, backend).stdout.split() == ["True", "True", "0", "[1.]"]


def test_interrupts_and_exit_with_live_objects(backend):
    code = """
        import concurrent.futures, signal, sys, numpy as np, gcompute as gc
        device = gc.Device(sys.argv[1])
        x, conv = device.tensor(np.ones((1, 8, 20, 20))), gc.Conv()
        out = conv.configure(x, np.ones((8, 8, 1, 1)))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
        sys.unraisablehook = lambda error: signal.setitimer(signal.ITIMER_REAL, 0.001)  # it hit a finaliser
        for i in range(300):
            if i % 4 == 0:
                device.pipelines.clear()  # so that some interrupts come while compiling
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.0001 * (1 + i % 70))
                while True:
                    x.write(np.ones(x.shape))
                    conv.configure(x, np.ones((8, 8, 1, 1)), out=out)
                    conv.run()
                    out.numpy()
            except KeyboardInterrupt:
                pass
        x.write(np.full(x.shape, 2))
        conv.run()
        with concurrent.futures.ThreadPoolExecutor() as pool:
            print((pool.submit(out.numpy).result() == 16).all())
        conv.run()
    """
    run = python(code, backend)
    assert (run.stdout.strip(), run.returncode) == ("True", 0), run.stderr


def test_any_signal_s_handler_may_raise_while_a_shader_compiles(backend):
    code = """
        import signal, sys, gcompute as gc
        device, negate = gc.Device(sys.argv[1]), gc.Activate()
        negate.configure(device.tensor([1.0]), "neg")
        shader = negate.program.recording.commands[0].pipeline.shader
        signal.signal(signal.SIGALRM, lambda *_: sys.exit(7))
        sys.unraisablehook = lambda error: signal.setitimer(signal.ITIMER_REAL, 0.001)  # it hit a finaliser
        for i in range(100):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.00002 * (1 + i))
                while True:
                    with device.backend.active():
                        list(device.backend.compile([shader]))
            except SystemExit as stop:
                print(stop.code)
    """
    run = python(code, backend)
    assert (run.stdout.split(), run.returncode) == (["7"] * 100, 0), run.stderr


def test_an_interrupt_never_leaves_the_device_locked(backend):
    code = """
        import signal, sys, gcompute as gc
        device, held = gc.Device(sys.argv[1]), 0
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for _ in range(3000):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.0001)
                while True:
                    with device.backend.active():
                        pass
            except KeyboardInterrupt:
                pass
            held += device.backend._lock._is_owned()
        print(held)
    """
    assert python(code, backend).stdout.strip() == "0"


def inject(device, patch, fault):
    """Make the driver's next call report a fault."""
    if device.info.backend == "gles":
        codes = [{"memory": "GL_OUT_OF_MEMORY", "lost": "GL_CONTEXT_LOST"}[fault]]
        patch.setattr("moderngl.Context.error", property(lambda _: codes.pop() if codes else "GL_NO_ERROR"))
        return
    import vulkan as vk

    def fail(*arguments):
        raise vk.VkErrorOutOfDeviceMemory if fault == "memory" else vk.VkErrorDeviceLost

    patch.setattr(*((vk, "vkAllocateMemory") if fault == "memory" else (device.backend._queue, "_wait")), fail)


def test_running_out_of_memory_leaves_the_device_usable(backend, monkeypatch):
    with Device(backend) as device:
        with monkeypatch.context() as patch, pytest.raises(DeviceError, match="out of memory"):
            inject(device, patch, "memory")
            device.empty(1 << 24)
        assert device.allocated_bytes == 0
        assert doubles(device)


@pytest.mark.parametrize("waiting", ["numpy", "finish"])
def test_a_reset_that_raises_no_gl_error_is_noticed(waiting):
    with Device("gles") as device:
        relu = gc.Activate()
        out = relu.configure(device.tensor(values((9,))), "relu")
        relu.run()
        assert isinstance(device.backend.reset_status, ctypes._CFuncPtr)
        device.backend.reset_status = lambda: 0x8254  # an innocent context was reset
        with pytest.raises(DeviceError, match="was lost"):
            out.numpy() if waiting == "numpy" else device.finish()


def test_a_reset_that_leaves_no_names_for_buffers_is_noticed(monkeypatch):
    import moderngl

    monkeypatch.setattr(moderngl.Context, "buffer", Mock(side_effect=moderngl.Error("cannot create buffer")))
    with Device("gles") as device, pytest.raises(DeviceError, match="was lost"):
        device.tensor([1.0])


def test_a_lost_device_stays_lost(backend, monkeypatch):
    with Device(backend) as device:
        relu = gc.Activate()
        out = relu.configure(device.tensor(values((9,))), "relu")
        relu.run()
        with monkeypatch.context() as patch, pytest.raises(DeviceError, match="was lost"):
            inject(device, patch, "lost")
            out.numpy()
        with pytest.raises(DeviceError, match="was lost"):
            relu.run()
    collector.collect()
    assert doubles(Device(backend))


def test_an_nvidia_gpu_that_has_no_driver_is_pointed_out(tmp_path, monkeypatch, capfd):
    software = [replace(info, kind="software") for info in gc.devices()]
    monkeypatch.setattr(backends, "_some_devices", lambda: software)
    monkeypatch.setattr(cli.devices, "backend_devices", lambda backend: software)
    monkeypatch.setattr(backends, "_NVIDIA_DEVICE", tmp_path / "nvidiactl")
    assert cli.main(["devices"]) == 0 and "NVIDIA_DRIVER_CAPABILITIES" not in capfd.readouterr().out
    (tmp_path / "nvidiactl").touch()
    assert cli.main(["devices"]) == 0 and "NVIDIA_DRIVER_CAPABILITIES" in capfd.readouterr().out
    with pytest.warns(RuntimeWarning, match="runs on the CPU.*graphics.*libegl1"):
        Device().close()
