"""Where cells lie on the canvas, in its pixels."""

from dataclasses import dataclass, replace

import numpy as np

Point = tuple[float, float]


@dataclass(frozen=True)
class Grid:
    count: int
    columns: int
    origin: Point
    pitch: Point
    cell: Point

    @staticmethod
    def fitting(count: int, aspect: float, canvas: Point) -> "Grid":
        """The largest cells, `aspect` times as wide as high, that all fit, centred."""
        columns = np.arange(1, count + 1)
        rows = -(-count // columns)
        gap = 0.06 * min(aspect, 1) if count > 1 else 0  # in cell heights
        heights = np.minimum(canvas[0] / (columns * (aspect + gap) - gap), canvas[1] / (rows * (1 + gap) - gap))
        best = int(heights.argmax())
        height = float(heights[best])
        pitch = height * (aspect + gap), height * (1 + gap)
        used = columns[best] * pitch[0] - gap * height, rows[best] * pitch[1] - gap * height
        origin = float(canvas[0] - used[0]) / 2, float(canvas[1] - used[1]) / 2
        return Grid(count, best + 1, origin, pitch, (height * aspect, height))

    def moved(self, zoom: float, pan: Point) -> "Grid":
        (x, y), (px, py), (cx, cy) = self.origin, self.pitch, self.cell
        origin = x * zoom + pan[0], y * zoom + pan[1]
        return replace(self, origin=origin, pitch=(px * zoom, py * zoom), cell=(cx * zoom, cy * zoom))

    def corner(self, slot: int) -> Point:
        row, column = divmod(slot, self.columns)
        return self.origin[0] + column * self.pitch[0], self.origin[1] + row * self.pitch[1]

    def hit(self, point: Point) -> tuple[int, Point] | None:
        """The cell under a point, and where in it, from 0 to 1."""
        (column, x), (row, y) = (divmod(p - o, d) for p, o, d in zip(point, self.origin, self.pitch, strict=True))
        slot, place = int(row * self.columns + column), (x / self.cell[0], y / self.cell[1])
        return (slot, place) if 0 <= column < self.columns and 0 <= slot < self.count and max(place) < 1 else None
