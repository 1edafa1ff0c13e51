"""Between moderngl textures and tensors."""

import numpy as np
import pytest

import gcompute as gc
from gcompute.backends import gles
from gcompute.backends.gles import egl
from tests.harness import python, values


@pytest.fixture(scope="module")
def borrowed():
    """A device on a context that the test, like an application, owns."""
    owner = egl.HeadlessContext(gles._usable()[0][0])
    with owner.current(), gc.Device.from_context() as device:
        yield device
    owner.destroy()


@pytest.mark.parametrize(("dtype", "components"), [("f1", 4), ("f1", 3), ("f1", 1), ("f2", 4), ("f4", 2)])
@pytest.mark.parametrize("flip", [False, True])
def test_there_and_back(borrowed, dtype, components, flip):
    shape = 5, 7, components
    pixels = values(shape, "int8").view(np.uint8) if dtype == "f1" else values(shape).astype(dtype)
    source, target = (
        borrowed.context.texture((7, 5), components, data, dtype=dtype) for data in (pixels.tobytes(), None)
    )
    reader, writer, again = gc.TextureToTensor(), gc.TensorToTexture(), gc.TextureToTensor()
    x = reader.configure(borrowed, source, flip=flip)
    assert writer.configure(x, target, flip=flip) is target
    y = again.configure(borrowed, target)
    for function in (reader, writer, again):
        function.run()
    expected = pixels.transpose(2, 0, 1)[None] / (255 if dtype == "f1" else 1)
    assert gc.reference.matches(x.numpy(), expected[:, :, :: -1 if flip else 1])
    assert gc.reference.matches(y.numpy(), expected)


def test_one_channel_shows_as_opaque_grey(borrowed):
    writer = gc.TensorToTexture()
    texture = writer.configure(borrowed.tensor([[[[-1, 0.2, 9, np.nan]]]]))
    writer.run()
    assert list(borrowed.context.framebuffer([texture]).read(components=4)) == [
        0,
        0,
        0,
        255,
        51,
        51,
        51,
        255,
        255,
        255,
        255,
        255,
        0,
        0,
        0,
        255,
    ]
    with pytest.raises(ValueError, match="1 high and 4 wide"):
        writer.configure(borrowed.empty((1, 3, 2, 2)), texture)


def test_another_device_gives_the_context_back(borrowed):
    x = borrowed.tensor([1.0])
    with gc.Device("gles") as other:
        assert other.tensor([2.0]).numpy() == 2
        with other.backend.active(), pytest.raises(gc.DeviceError, match="not current"):
            x.numpy()
    assert x.numpy() == 1


def test_an_application_s_own_desktop_context():
    code = """
        import moderngl, gcompute as gc
        context = moderngl.create_context(430, standalone=True, backend="egl")
        reader, total = gc.TextureToTensor(), gc.Reduce()
        x = reader.configure(gc.Device.from_context(context), context.texture((2, 2), 4, bytes([255] * 16)))
        out = total.configure(x, "sum")
        reader.run(), total.run()
        print(out.numpy())
    """
    run = python(code)
    assert run.stdout.strip() == "16.0", run.stderr


@pytest.mark.parametrize("api", ["desktop", "es"])
def test_the_caller_s_drawing_state_is_left_alone(api):
    code = """
        import ctypes, sys, moderngl, gcompute as gc
        from gcompute.backends import gles
        from gcompute.backends.gles import egl, gl

        if sys.argv[1] == "desktop":
            theirs = moderngl.create_context(430, standalone=True, backend="egl")
            egl.function("glPrimitiveRestartIndex", None, ctypes.c_uint)(77)
        else:
            theirs = egl.HeadlessContext(gles._usable()[0][0]).current()
            theirs.__enter__()
        calls, switches = gl.GL(), (0x8D69, 0x8F9D, 0x884F)  # two kinds of primitive restart; seamless cube maps
        calls.glBlendFuncSeparate(1, 0x300, 0, 0x304)
        for switch in switches:
            calls.glDisable(switch)
        for kind, targets in (("Buffer", [0x8892]), ("Framebuffer", [0x8CA8, 0x8CA9])):
            for target in targets:
                egl.function(f"glGen{kind}s", None, ctypes.c_int, ctypes.c_void_p)(1, name := (ctypes.c_uint * 1)())
                getattr(calls, f"glBind{kind}")(target, name[0])

        def state():
            blending, bindings, alignments = range(0x80C8, 0x80CC), (0x8894, 0x8CA6, 0x8CAA), (0xCF5, 0xD05)
            numbers = [calls.integer(name) for name in (*blending, *bindings, *alignments, 0x8F9E)]
            return numbers, [calls.glIsEnabled(switch) for switch in switches], moderngl._store.default_context

        before, device, writer = state(), gc.Device.from_context(), gc.TensorToTexture()
        texture = writer.configure(device.tensor([[[[1.0]]]]))
        for alignment in (0xCF5, 0xD05):  # making a moderngl texture changes them
            calls.glPixelStorei(alignment, 4)
        writer.run()
        print(state() == before)
    """
    run = python(code, api)
    assert run.stdout.strip() == "True", run.stderr


def test_the_caller_s_garbage_collection_sees_none_of_our_objects():
    code = """
        import moderngl, gcompute as gc
        from tests.test_devices import doubles
        context = moderngl.create_context(430, standalone=True, backend="egl")
        context.gc_mode = "context_gc"
        with gc.Device.from_context(context) as device:
            print(doubles(device))
        print(context.gc())
    """
    run = python(code)
    assert run.stdout.split() == ["True", "0"], run.stderr


@pytest.mark.parametrize(("version", "words"), [("3.3", "or OpenGL 4.3"), ("4.3", "ARB_ES3_1_compatibility")])
def test_a_context_that_cannot_compile_the_shaders_is_refused(version, words):
    code = """
        import moderngl, gcompute as gc
        gc.Device.from_context(moderngl.create_context(330, standalone=True, backend="egl"))
    """
    run = python(code, MESA_GL_VERSION_OVERRIDE=version, MESA_EXTENSION_OVERRIDE="-GL_ARB_ES3_1_compatibility")
    assert "DeviceError" in run.stderr and words in run.stderr
