"""Colours feature maps on the GPU, from their tensor into a texture."""

import math
from typing import Any

import numpy as np
from PIL import Image

from gcompute.apps.viewer.grid import Grid
from gcompute.apps.viewer.maps import colours
from gcompute.apps.viewer.session import Session
from gcompute.core import INT32, View
from gcompute.core import expressions as ex
from gcompute.functions.textures import TextureToTensor, fill
from gcompute.ir.graph import Graph
from gcompute.ir.ops import Custom
from gcompute.kernels.launch import Launch
from gcompute.kernels.profile import Profile
from gcompute.runtime.compile import compile
from gcompute.runtime.device import Device

BACKGROUND = 0.07, 0.075, 0.09
_LARGEST_PHOTO = 2048  # pixels a side, which any OpenGL ES 3 texture may have
_HEADER = 3 + 256  # texels before the cells, in the shader's `controls`


def _binding_capacity(device: Device) -> int:
    return Profile.of(device.info).binding_capacity


def _resized(device: Device, texture: Any, size: tuple[int, int]) -> Any:
    if texture and texture.size == size:
        return texture
    if texture:
        texture.release()
    return device.context.texture(size, 4)


class Photo:
    """A picture from the host, as a texture."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.texture: Any = None
        self._shown: Image.Image | None = None

    def show(self, picture: Image.Image) -> bool:
        """Whether it is a new one."""
        if picture is self._shown:
            return False
        self._shown, small = picture, picture.convert("RGBA")
        small.thumbnail((_LARGEST_PHOTO, _LARGEST_PHOTO))
        self.texture = _resized(self.device, self.texture, small.size)
        self.texture.write(small.tobytes())
        return True


class Canvas:
    """`texture` holds the maps, and `picture` the input. Each is drawn again only if something has changed."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.texture: Any = None
        self.picture = Photo(device)
        self._reader = TextureToTensor()
        self._built: object = None
        self._drawn: object = None

    def show_input(self, seen: Image.Image) -> None:
        before = self.picture.texture
        if self.picture.show(seen):
            if self.picture.texture is not before:
                self._backdrop = self._reader.configure(self.device, self.picture.texture)
            self._reader.run()

    def draw(self, session: Session, grid: Grid, channels: np.ndarray, size: tuple[int, int]) -> None:
        """`size` must have a width that is a multiple of four."""
        maps = session.maps
        self.show_input(session.outcome.seen)
        # Maps that are too large for one binding are shown through a copy: of one channel, or thinned out.
        oversize = maps.tensor.view.storage.nbytes > _binding_capacity(self.device)
        single = int(channels[0]) if oversize and len(channels) == 1 else None
        if (wanted := (maps, size, self._backdrop, single)) != self._built:
            self._build(session, size, oversize, single)
            self._built = wanted
        controls = np.zeros(self._controls.shape, np.float32)
        controls[0] = *grid.origin, *grid.pitch
        controls[1] = *grid.cell, grid.columns, grid.count
        controls[2] = *BACKGROUND, 0.45 if session.overlay else 0
        controls[3:_HEADER, :3] = colours(session.colour_map) / 255
        cells = controls[_HEADER : _HEADER + len(channels)]
        cells[:, 0] = (channels - (single or 0)).astype(np.int32).view(np.float32)
        cells[:, 1:3] = session.ranges[channels]
        if (state := (self._program, session.runs, maps.updates, controls.tobytes())) != self._drawn:
            self._controls.write(controls)
            self._program.run()
            fill(self.texture, self._pixels)
            self._drawn = state

    def _build(self, session: Session, size: tuple[int, int], oversize: bool, single: int | None) -> None:
        device, maps = self.device, session.maps
        self.texture = _resized(device, self.texture, size)
        self._pixels = device.empty(size[::-1], INT32)
        self._controls = device.empty((_HEADER + maps.count, 4))
        x, graph = maps.tensor.view, Graph()
        if oversize:
            x = x if single is None else x.slice(0, single, single + 1)
            step = math.ceil(math.sqrt(8 * x.size / _binding_capacity(device)))
            x = x.slice(1, None, None, step).slice(2, None, None, step)
            x = graph.copy(x, View.new(x.shape, x.dtype))
        graph.add(Custom(out=self._pixels.view, operands=(x,), launches=lambda profile: [self._launch(x, profile)]))
        self._program = compile(device, graph, [maps.tensor, self._controls, self._backdrop], [self._pixels])

    def _launch(self, x: View, profile: Profile) -> Launch:
        x, picture = x.reshape((*x.shape, 1)), self._backdrop.view.move(1, -1).resplit(0)
        launch = Launch("canvas.comp", None, profile, profile.group)
        launch.expression("source", ex.as_float(x), 3)
        launch.sizes("x", x)
        launch.bind("controls", self._controls.view)
        launch.bind("picture", picture)
        launch.sizes("picture", picture)
        launch.bind("y", self._pixels.view, write=True)
        return launch.grid((self._pixels.shape[0], self._pixels.shape[1] // 4))

    def snapshot(self) -> Image.Image:
        return Image.fromarray(self._pixels.numpy().view(np.uint8).reshape(*self._pixels.shape, 4)[..., :3])
