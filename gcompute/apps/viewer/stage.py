"""The middle of the window: the maps, with zoom, pan, the value under the cursor and the colour scale."""

from itertools import pairwise

import numpy as np
from imgui_bundle import imgui

from gcompute.apps.viewer.canvas import Canvas, Photo
from gcompute.apps.viewer.grid import Grid, Point
from gcompute.apps.viewer.maps import colours
from gcompute.apps.viewer.session import Session
from gcompute.apps.viewer.theme import ACCENT, DEAD, INVALID, packed
from gcompute.apps.vision.pictures import save_picture

_MOST_ZOOM = 512


class Stage:
    def __init__(self, canvas: Canvas) -> None:
        self.canvas, self.result = canvas, Photo(canvas.device)
        self.columns = 1  # of the grid of all channels
        self.hovered: tuple[int, int, int, float] | None = None  # channel, row, column and value
        self._showing: object = None
        self.reset_zoom()

    def reset_zoom(self) -> None:
        self.zoom, self.pan = 1.0, (0.0, 0.0)

    def to_screen(self, point: Point) -> Point:
        return self._corner[0] + point[0] / self._density, self._corner[1] + point[1] / self._density

    def draw(self, session: Session) -> None:
        maps, space = session.maps, imgui.get_content_region_avail()
        if (showing := (maps.tensor.shape, session.enlarged, session.showing_result)) != self._showing:
            self._showing = showing
            self.reset_zoom()
        self._density = imgui.get_io().display_framebuffer_scale.x
        self._corner = (float(round(imgui.get_cursor_screen_pos().x)), float(round(imgui.get_cursor_screen_pos().y)))
        height = space.y - 1.65 * imgui.get_frame_height()
        size = max(int(space.x * self._density) // 4 * 4, 4), max(int(height * self._density), 1)
        imgui.invisible_button("maps", (size[0] / self._density, size[1] / self._density))
        mouse = imgui.get_mouse_pos()
        pointer = (mouse.x - self._corner[0]) * self._density, (mouse.y - self._corner[1]) * self._density
        self._steer(pointer, size)
        self.hovered = None
        if session.showing_result:
            self._draw_result(session, size)
        else:
            self._draw_maps(session, size, pointer)

    def _draw_result(self, session: Session, size: tuple[int, int]) -> None:
        self.result.show(session.outcome.result)
        texture, pen = self.result.texture, imgui.get_window_draw_list()
        self.grid = Grid.fitting(1, texture.width / texture.height, size).moved(self.zoom, self.pan)
        (x, y), (width, height) = self.grid.origin, self.grid.cell
        pen.push_clip_rect(self._corner, self.to_screen(size), True)
        pen.add_image(imgui.ImTextureRef(texture.glo), self.to_screen((x, y)), self.to_screen((x + width, y + height)))
        pen.pop_clip_rect()
        imgui.text_disabled("Choose a layer, or press R, for the feature maps.")

    def _draw_maps(self, session: Session, size: tuple[int, int], pointer: Point) -> None:
        maps = session.maps
        aspect = min(max(maps.width / maps.height, 0.125), 8)
        whole = Grid.fitting(maps.count, aspect, size)
        self.columns = whole.columns
        self.channels = np.array([session.channel]) if session.enlarged else session.order
        self.grid = (Grid.fitting(1, aspect, size) if session.enlarged else whole).moved(self.zoom, self.pan)
        self.canvas.draw(session, self.grid, self.channels, size)

        pen, far = imgui.get_window_draw_list(), self.to_screen(size)
        pen.add_image(imgui.ImTextureRef(self.canvas.texture.glo), self._corner, far)
        pen.push_clip_rect(self._corner, far, True)
        self._mark_cells(session, pen, size)
        pen.pop_clip_rect()
        self._inspect(session, (int(pointer[0]) + 0.5, int(pointer[1]) + 0.5))
        self._scale(session, far[0] - self._corner[0])

    def _steer(self, pointer: Point, size: Point) -> None:
        io, (x, y) = imgui.get_io(), self.pan
        if imgui.is_item_hovered() and io.mouse_wheel:
            factor = min(max(self.zoom * 1.25**io.mouse_wheel, 1), _MOST_ZOOM) / self.zoom
            self.zoom *= factor
            x, y = pointer[0] + (x - pointer[0]) * factor, pointer[1] + (y - pointer[1]) * factor
        if imgui.is_item_active() and imgui.is_mouse_dragging(0):
            x, y = x + io.mouse_delta.x * self._density, y + io.mouse_delta.y * self._density
        self.pan = min(max(x, size[0] * (1 - self.zoom)), 0), min(max(y, size[1] * (1 - self.zoom)), 0)

    def _mark_cells(self, session: Session, pen: imgui.ImDrawList, size: Point) -> None:
        maps, grid, line = session.maps, self.grid, imgui.get_font_size()
        labelled = min(grid.cell) / self._density > 3.2 * line
        has_mark = maps.dead & (maps.height * maps.width > 1) | maps.invalid
        has_mark[session.channel] = True
        for slot in np.flatnonzero(has_mark[self.channels] | labelled).tolist():
            (x, y), channel = grid.corner(slot), int(self.channels[slot])
            if not (-grid.cell[0] < x < size[0] and -grid.cell[1] < y < size[1]):
                continue
            near, far = self.to_screen((x, y)), self.to_screen((x + grid.cell[0], y + grid.cell[1]))
            note, colour = "", None
            if maps.invalid[channel]:
                note, colour = " NaN/inf", INVALID
            elif maps.dead[channel]:
                note, colour = " dead", DEAD
                if not session.enlarged:
                    pen.add_line((near[0], far[1]), (far[0], near[1]), packed(DEAD))
            if channel == session.channel and not session.enlarged:
                colour = ACCENT
            if colour:
                pen.add_rect(near, far, packed(colour), thickness=1 if colour is DEAD else 2)
            if labelled:
                text, left, top = f"{channel}{note}", max(near[0], self._corner[0]), max(near[1], self._corner[1])
                right = left + imgui.calc_text_size(text).x + 6
                pen.add_rect_filled((left, top), (right, top + line + 1), packed((0, 0, 0, 0.55)))
                pen.add_text((left + 3, top), packed((1, 1, 1, 0.9)), text)

    def _inspect(self, session: Session, pointer: Point) -> None:
        if imgui.is_item_hovered() and (hit := self.grid.hit(pointer)):
            maps, (slot, (x, y)) = session.maps, hit
            channel, row, column = int(self.channels[slot]), int(y * maps.height), int(x * maps.width)
            self.hovered = channel, row, column, maps.tensor.item(channel, row, column)
            imgui.set_tooltip(f"{self.hovered[3]:.6g}\n{maps.noun} {channel}, row {row}, column {column}")
            dragged = imgui.get_mouse_drag_delta(0)
            if imgui.is_item_deactivated() and not (dragged.x or dragged.y):
                session.channel, session.enlarged = channel, not session.enlarged

    def _scale(self, session: Session, width: float) -> None:
        channel, maps = self.hovered[0] if self.hovered else session.channel, session.maps
        pen, start, height = (imgui.get_window_draw_list(), imgui.get_cursor_screen_pos(), 0.6 * imgui.get_font_size())
        stops = [packed((*(rgb / 255), 1)) for rgb in colours(session.colour_map)[::15]]
        step = width / (len(stops) - 1)
        for i, (left, right) in enumerate(pairwise(stops)):
            corners = (start.x + i * step, start.y), (start.x + (i + 1) * step, start.y + height)
            pen.add_rect_filled_multi_color(*corners, left, right, right, left)
        imgui.dummy((width, height))
        low, high = (f"{value:.4g}" for value in session.ranges[channel])
        figures = {"min": maps.low, "mean": maps.mean, "max": maps.high}
        middle = f"{maps.noun} {channel}:" + "".join(f"   {name} {row[channel]:.4g}" for name, row in figures.items())
        margin = imgui.get_cursor_pos_x()
        imgui.text(low)
        if imgui.calc_text_size(f"{low}  {middle}  {low}").x < width:
            imgui.same_line(margin + (width - imgui.calc_text_size(middle).x) / 2)
            imgui.text_disabled(middle)
        imgui.same_line(margin + width - imgui.calc_text_size(high).x)
        imgui.text(high)

    def save(self, session: Session) -> None:
        path = session.new_path(".png")
        save_picture(session.outcome.result if session.showing_result else self.canvas.snapshot(), path)
        session.saved(path)
