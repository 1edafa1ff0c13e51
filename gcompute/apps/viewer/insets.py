"""The small pictures beside the maps: the input with what was found in it, and where a patch looks."""

from typing import Any

import numpy as np
from imgui_bundle import imgui
from PIL import Image

from gcompute.apps.viewer import theme
from gcompute.apps.viewer.canvas import Photo
from gcompute.apps.viewer.grid import Point
from gcompute.apps.viewer.maps import colours
from gcompute.apps.viewer.session import Query, Session
from gcompute.apps.viewer.stage import Stage
from gcompute.apps.vision.results import Boxes, Mask
from gcompute.runtime.device import Device

_HEAT = 0.65  # the attention's share of the colour


def _image(texture: Any, most_height: float) -> None:
    space = imgui.get_content_region_avail().x
    scale = min(space / texture.width, most_height / texture.height)
    imgui.set_cursor_pos_x(imgui.get_cursor_pos_x() + (space - scale * texture.width) / 2)
    imgui.image(imgui.ImTextureRef(texture.glo), (scale * texture.width, scale * texture.height))


def _on_image(place: Point) -> Point:
    corner, size = imgui.get_item_rect_min(), imgui.get_item_rect_size()
    return corner.x + size.x * place[0], corner.y + size.y * place[1]


def _cursor_on_image() -> Point | None:
    corner, size, mouse = imgui.get_item_rect_min(), imgui.get_item_rect_size(), imgui.get_mouse_pos()
    return ((mouse.x - corner.x) / size.x, (mouse.y - corner.y) / size.y) if imgui.is_item_hovered() else None


def _cursor_on_maps(session: Session, stage: Stage) -> Point | None:
    maps = session.maps
    if not stage.hovered or maps.height * maps.width == 1:
        return None
    _, row, column, _ = stage.hovered
    return (column + 0.5) / maps.width, (row + 0.5) / maps.height


def _heated(seen: Image.Image, query: Query) -> Image.Image:
    """The mean of the heads. The root keeps the rest visible beside the few patches that draw most of it."""
    mean = np.nan_to_num(query.maps.mean(0))
    levels = np.sqrt((mean - mean.min()) / (np.ptp(mean) or 1))
    heat = Image.fromarray(colours("inferno")[(255 * levels).astype(int)])
    return Image.blend(seen, heat.resize(seen.size, Image.Resampling.NEAREST), _HEAT)


class Insets:
    def __init__(self, device: Device) -> None:
        self._input, self._attention = Photo(device), Photo(device)
        self._query: Query | None = None
        self._cursor: Point | None = None

    @staticmethod
    def _most_height(session: Session) -> float:
        return (0.2 if session.query else 0.3) * imgui.get_window_height()

    def pointed(self, session: Session, stage: Stage) -> Point | None:
        """The place in the input that is under the cursor, if there is attention to show for it."""
        return (self._cursor or _cursor_on_maps(session, stage)) if session.query else None

    def draw_input(self, session: Session, stage: Stage) -> None:
        outcome, place = session.outcome, _cursor_on_maps(session, stage)
        is_marked = isinstance(outcome.prediction, Boxes | Mask)
        self._input.show(outcome.result if is_marked else outcome.seen)
        _image(self._input.texture, self._most_height(session))
        self._cursor = _cursor_on_image()
        if imgui.is_item_clicked():
            session.toggle_result()
        if is_marked:  # that is the whole picture, of which the input may be more or less
            self._cursor = self._cursor and outcome.framing.place_in_input(self._cursor)
            place = place and outcome.framing.place_in_source(place)
        if place:
            radius, colour = 0.4 * imgui.get_font_size(), theme.packed(theme.ACCENT)
            imgui.get_window_draw_list().add_circle(_on_image(place), radius, colour, thickness=2)

    def draw_attention(self, session: Session) -> None:
        if not (query := session.query):
            return
        imgui.separator_text(f"Attention {session.attentions.index(query.layer) + 1} of {len(session.attentions)}")
        if query is not self._query:
            self._query = query
            self._attention.show(_heated(session.outcome.seen, query))
        _image(self._attention.texture, self._most_height(session))
        self._cursor = self._cursor or _cursor_on_image()
        if query.patch:
            (row, column), (rows, columns) = query.patch, query.maps.shape[1:]
            near, far = (_on_image(((column + end) / columns, (row + end) / rows)) for end in (0, 1))
            imgui.get_window_draw_list().add_rect(near, far, theme.packed((0.3, 1, 1, 1)), thickness=2)
        imgui.text_disabled(f"where {query.name} looks")
