"""The viewer's colours, spacing and font."""

from collections.abc import Sequence
from pathlib import Path

import imgui_bundle
from imgui_bundle import imgui

from gcompute.apps.viewer.canvas import BACKGROUND

ACCENT, WARNING = (1.0, 0.78, 0.25, 1.0), (1.0, 0.5, 0.45, 1.0)
DEAD, INVALID = (0.6, 0.62, 0.68, 0.7), (1.0, 0.2, 0.9, 1.0)
PANEL = 0.105, 0.115, 0.14, 1.0
BAR, _FIELD, _LIT = (0.2, 0.38, 0.66, 1.0), (0.17, 0.185, 0.225, 1.0), (0.24, 0.27, 0.34, 1.0)
_COLOURS = {
    "window_bg": (*BACKGROUND, 1.0),
    "popup_bg": (0.13, 0.14, 0.17, 1.0),
    "text": (0.89, 0.9, 0.93, 1.0),
    "text_disabled": (0.57, 0.6, 0.66, 1.0),
    **dict.fromkeys(("frame_bg", "button", "table_header_bg"), _FIELD),
    **dict.fromkeys(("frame_bg_hovered", "button_hovered", "header_hovered", "separator"), _LIT),
    **dict.fromkeys(("header", "header_active", "button_active", "plot_histogram", "slider_grab"), BAR),
}


def packed(colour: Sequence[float]) -> int:
    return imgui.get_color_u32(imgui.ImVec4(*colour))


def load_font() -> None:
    path = Path(imgui_bundle.__file__).parent / "assets" / "fonts" / "Roboto" / "Roboto-Regular.ttf"
    imgui.get_io().fonts.add_font_from_file_ttf(str(path), 15)


def apply(scale: float) -> None:
    """`scale` is the screen's, where the window system does not scale for us."""
    style = imgui.get_style()
    for name, colour in _COLOURS.items():
        style.set_color_(getattr(imgui.Col_, name), imgui.ImVec4(*colour))
    style.window_padding = imgui.ImVec2(12, 10) * scale
    style.frame_padding = imgui.ImVec2(7, 4) * scale
    style.item_spacing = imgui.ImVec2(8, 6) * scale
    style.cell_padding = imgui.ImVec2(5, 3) * scale
    style.frame_rounding = style.grab_rounding = style.popup_rounding = 4 * scale
    style.scrollbar_size, style.window_border_size, style.font_scale_dpi = 11 * scale, 0, scale
