"""Between moderngl textures and tensors, without leaving the GPU. Both need a gles device."""

from collections.abc import Iterator
from typing import Any

from gcompute.compiler.lower import Options
from gcompute.core import dtypes
from gcompute.core import expressions as ex
from gcompute.core.errors import require
from gcompute.functions.base import Setup, not_configured
from gcompute.ir.graph import Graph
from gcompute.ir.ops import Custom
from gcompute.kernels.launch import Launch
from gcompute.kernels.profile import Profile
from gcompute.runtime.compile import compile
from gcompute.runtime.device import Device, Tensor
from gcompute.runtime.program import Program

_UNIT = 15  # the texture unit that is borrowed
_STORAGE = {"f1": dtypes.INT8, "f2": dtypes.FLOAT16, "f4": dtypes.FLOAT32}


def _check(device: Device, texture: Any) -> None:
    moderngl = require("moderngl", "gles")
    if not isinstance(texture, moderngl.Texture) or texture.dtype not in _STORAGE or texture.samples or texture.depth:
        raise TypeError(f"texture must be a plain moderngl.Texture of dtype f1, f2 or f4; got {texture!r}")
    if texture.ctx is not device.context:
        raise ValueError("texture belongs to another context; make the device with Device.from_context(texture.ctx)")


def fill(texture: Any, pixels: Tensor) -> None:
    """Copy a tensor's memory, which holds the texture's own bytes, into the texture without leaving the GPU."""
    with pixels.device.backend.active():
        pixels.device.gl_backend.fill_texture(texture, pixels.block)


class TextureToTensor:
    """Reads a texture into a (1, components, height, width) tensor. Bytes become 0 to 1."""

    _program: Program | None = None

    def configure(self, device: Device, texture: Any, dtype: Any = "float32", *, flip: bool = False) -> Tensor:
        """Row 0 is the texture's first row, or with `flip` its last: the top of a rendered frame."""
        _check(device, texture)
        width, height = texture.size
        out = device.empty((1, texture.components, height, width), dtypes.as_dtype(dtype, dtypes.FLOATS))
        pixels = out.view.move(1, -1).resplit(0)

        def launches(profile: Profile) -> Iterator[Launch]:
            rows = profile.binding_capacity // (16 * width)
            for start in range(0, height, rows):
                band = pixels.slice(0, start, start + rows)
                launch = Launch("from_texture.comp", None, profile, profile.group, unit=_UNIT)
                launch.bind("y", band, write=True)
                launch.parameters["first_row"] = height - 1 - start if flip else start
                launch.parameters["row_step"] = -1 if flip else 1
                yield launch.grid(band.shape[:2])

        graph = Graph()
        graph.add(Custom(out=pixels, launches=launches))
        self._program, self._texture = compile(device, graph, [], [out], Options(lambda _: "TextureToTensor")), texture
        return out

    def run(self) -> None:
        import moderngl

        if self._program is None:
            raise not_configured(self)
        with self._program.device.backend.active():
            # A float texture may not be filterable, and then it reads as black unless its filter is NEAREST.
            filters, self._texture.filter = self._texture.filter, (moderngl.NEAREST, moderngl.NEAREST)
            self._texture.use(_UNIT)
            self._program.run()
            self._texture.filter = filters


class TensorToTexture:
    """Writes a (1, channels, height, width) tensor into a texture of that size. For bytes, 0 to 1 is the range."""

    _program: Program | None = None

    def configure(self, x: Tensor, texture: Any = None, *, flip: bool = False) -> Any:
        """Returns the texture: by default a new RGBA one of bytes. One channel shows as grey; a missing alpha is 1."""
        setup = Setup(x)
        setup.need_floats()
        image = setup.image(range(4, 5))
        batch, channels, height, width = image.shape
        components, size = 4, (width, height)
        if texture is not None:
            _check(x.device, texture)
            components, size = texture.components, texture.size
        if batch != 1 or size != (width, height) or channels not in (components, *((1, 3) if components > 2 else ())):
            raise ValueError(
                f"x must be one image of {components} channels, {size[1]} high and {size[0]} wide; got {x}"
            )
        with x.device.backend.active():
            texture = texture or x.device.context.texture(size, components)
        image = image.slice(2, None, None, -1 if flip else 1).move(1, -1)
        if channels < components:
            colour = image.broadcast((1, height, width, 3))
            opaque = setup.operand("alpha", 1).broadcast((1, height, width, components - 3))
            pixels = setup.concat([colour, opaque], 3, order=range(4))
        else:
            pixels = image
        flat = setup.reshape(pixels, (pixels.size,))
        staging = x.device.empty(flat.shape, _STORAGE[texture.dtype])
        setup.write(staging.view, ex.call("to_byte", flat) if texture.dtype == "f1" else flat)
        self._program = compile(x.device, setup, [x], [staging], Options(lambda _: "TensorToTexture"))
        self._staging, self._texture = staging, texture
        return texture

    def run(self) -> None:
        if self._program is None:
            raise not_configured(self)
        device = self._program.device
        with device.backend.active():
            self._program.run()
            self._staging.settle()
            fill(self._texture, self._staging)
