"""The window's contents and keys."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from imgui_bundle import imgui

from gcompute.apps.showcase import FILTERS
from gcompute.apps.viewer import theme
from gcompute.apps.viewer.canvas import Canvas
from gcompute.apps.viewer.insets import Insets
from gcompute.apps.viewer.maps import DIVERGING, SEQUENTIAL
from gcompute.apps.viewer.session import Session
from gcompute.apps.viewer.stage import Stage
from gcompute.apps.viewer.subjects import BuiltIn
from gcompute.apps.vision.drawing import colour_of
from gcompute.apps.vision.results import Boxes, Classes, Mask
from gcompute.core.dtypes import FLOATS
from gcompute.core.geometry import BORDERS
from gcompute.core.tables import printable
from gcompute.ir.lowering.reduction import OPS

Action = Callable[[], object]
HELP = {
    "Click, Enter": "enlarge a channel, or go back to the grid",
    "Arrow keys": "enlarge the next channel that way",
    "Esc": "back to the grid",
    "Page Up, Page Down": "previous or next layer",
    "/": "search the layers",
    "Wheel, drag, 0": "zoom, pan, reset",
    "R": "the boxes, mask or picture that the model gives",
    "A": "the next attention maps; point at a patch to see where it looks",
    "O": "overlay on the input",
    "S": "sort by mean activation",
    "N": "normalise per channel or per layer",
    "C": "next colour map",
    "Space": "pause or play",
    "Comma, full stop": "previous or next frame or picture",
    "P, Y": "save a PNG or a .npy in the current folder",
    "Drop a file": "a model, picture, folder, video or labels (.txt)",
    "H, F1": "this help",
    "Q": "quit",
}
_COLOUR_MAPS = (*SEQUENTIAL, *DIVERGING)
_SETTINGS: dict[str, Sequence[Any]] = {
    "filter": tuple(FILTERS),
    "stride": (1, 2, 3, 4),
    "dilation": (1, 2, 4, 8),
    "border": BORDERS,
    "reduction": OPS,
    "dtype": FLOATS,
}
_COLUMNS = {"Shape": 5.6, "ms": 2.2, "Variant": 5.0}  # widths, in lines of text
_RANKINGS = {Classes: "Predictions", Boxes: "Boxes: {}", Mask: "Regions: {}"}
_FIXED = imgui.WindowFlags_.no_decoration | imgui.WindowFlags_.no_move | imgui.WindowFlags_.no_saved_settings


@contextmanager
def _pane(name: str, left: float, width: float, side: bool) -> Iterator[None]:
    imgui.set_next_window_pos((left, 0))
    imgui.set_next_window_size((width, imgui.get_io().display_size.y))
    imgui.push_style_color(imgui.Col_.window_bg, theme.PANEL)
    own = imgui.WindowFlags_.no_background | imgui.WindowFlags_.no_scroll_with_mouse
    imgui.begin(name, flags=_FIXED | imgui.WindowFlags_.no_bring_to_front_on_focus | (0 if side else own))
    imgui.pop_style_color()
    try:
        yield
    finally:
        imgui.end()


@contextmanager
def _floating(name: str, height: float) -> Iterator[None]:
    """A box in the middle, `height` of the way down."""
    size = imgui.get_io().display_size
    imgui.set_next_window_pos((size.x / 2, size.y * height), pivot=(0.5, height))
    imgui.push_style_color(imgui.Col_.window_bg, imgui.get_style_color_vec4(imgui.Col_.popup_bg))
    imgui.push_style_var(imgui.StyleVar_.window_border_size, 1.0)
    imgui.begin(name, flags=_FIXED | imgui.WindowFlags_.always_auto_resize | imgui.WindowFlags_.no_focus_on_appearing)
    imgui.pop_style_var()
    imgui.pop_style_color()
    yield
    imgui.end()


def _choice(label: str, value: Any, options: Sequence[Any]) -> Any:
    imgui.set_next_item_width(-5.2 * imgui.get_font_size())
    return options[imgui.combo(label, options.index(value), list(map(str, options)), len(options))[1]]


def _shape(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape[1:] if len(shape) > 1 and shape[0] == 1 else shape)) or "scalar"


def _fitted(session: Session, name: str, width: float) -> str:
    return session.names.fitted(name, lambda text: imgui.calc_text_size(text).x <= width)


def _toggle(owner: object, name: str) -> Action:
    return lambda: setattr(owner, name, not getattr(owner, name))


def draw_progress(done: int, total: int) -> None:
    with _floating("progress", 0.5):
        imgui.text("Compiling shaders")
        imgui.progress_bar(done / total, (20 * imgui.get_font_size(), 0), f"{done} of {total}")


class Panels:
    """Drawing changes only what is cheap and cannot fail. The rest waits in `actions` for the frame to end."""

    def __init__(self, canvas: Canvas) -> None:
        self.stage, self.insets = Stage(canvas), Insets(canvas.device)
        self.actions: deque[Action] = deque()
        self.search, self.helping, self.quitting = "", False, False
        self._seek_search, self._listed = False, -1

    def draw(self, session: Session) -> None:
        self._keys(session)
        width, em = imgui.get_io().display_size.x, imgui.get_font_size()
        left, right = round(min(25 * em, 0.32 * width)), round(min(16.5 * em, 0.24 * width))
        with _pane("layers", 0, left, side=True):
            self._layers(session)
        with _pane("maps", left, width - left - right, side=False):
            self._heading(session)
            self.stage.draw(session)
        with _pane("controls", width - right, right, side=True):
            self._input(session)
            self.insets.draw_attention(session)
            self._network(session)
            self._display(session)
        if (place := self.insets.pointed(session, self.stage)) != session.place:
            self.actions.append(partial(session.point_at, place))
        if session.message:
            self._message(session)
        if self.helping:
            self._help()

    def _keys(self, session: Session) -> None:
        if imgui.get_io().want_text_input:
            return
        key, columns = imgui.Key, self.stage.columns

        def back() -> None:
            if not (self.helping or session.message):
                session.enlarged = False
            self.helping, session.message = False, ""

        following = _COLOUR_MAPS[(_COLOUR_MAPS.index(session.colour_map) + 1) % len(_COLOUR_MAPS)]
        repeating: dict[Any, Action] = {
            key.left_arrow: partial(session.move, -1),
            key.right_arrow: partial(session.move, 1),
            key.up_arrow: partial(session.move, -columns),
            key.down_arrow: partial(session.move, columns),
            key.page_up: partial(self._next_layer, session, -1),
            key.page_down: partial(self._next_layer, session, 1),
            key.comma: partial(self._step, session, -1),
            key.period: partial(self._step, session, 1),
        }
        single: dict[Any, Action] = {
            key.enter: _toggle(session, "enlarged"),
            key.escape: back,
            key.slash: _toggle(self, "_seek_search"),
            key._0: self.stage.reset_zoom,  # noqa: SLF001 (a name cannot start with a digit)
            key.r: session.toggle_result,
            key.a: session.next_attention,
            key.o: _toggle(session, "overlay"),
            key.s: _toggle(session, "sorted"),
            key.n: _toggle(session, "per_channel"),
            key.c: partial(setattr, session, "colour_map", following),
            key.space: _toggle(session, "playing"),
            key.p: partial(self.stage.save, session),
            key.y: session.save_array,
            key.h: _toggle(self, "helping"),
            key.f1: _toggle(self, "helping"),
            key.q: _toggle(self, "quitting"),
        }
        for name, action in (repeating | single).items():
            if imgui.is_key_pressed(name, name in repeating):
                self.actions.append(action)

    @staticmethod
    def _step(session: Session, frames: int) -> None:
        session.playing, session.message = False, ""
        session.step(frames)

    def matches(self, session: Session) -> list[int]:
        """The layers that have every searched word in their name, operators, shape or variant."""
        words = self.search.lower().split()
        texts = (f"{x.name} {x.operators} {_shape(x.tensor.shape)} {x.variant}".lower() for x in session.outcome.layers)
        return [i for i, text in enumerate(texts) if all(word in text for word in words)]

    def _next_layer(self, session: Session, direction: int) -> None:
        if beyond := [i for i in self.matches(session)[::direction] if (i - session.layer) * direction > 0]:
            session.select_layer(beyond[0])

    def _layers(self, session: Session) -> None:
        layers, em = session.outcome.layers, imgui.get_font_size()
        imgui.text(printable(session.subject.name))
        imgui.same_line()
        imgui.text_disabled(f"{len(layers)} layers, {sum(layer.ms for layer in layers):.1f} ms")
        if self._seek_search:
            imgui.set_keyboard_focus_here()
        imgui.set_next_item_width(-1)
        self.search = imgui.input_text_with_hint("##search", "Search layers  ( / )", self.search)[1]
        self._seek_search = False
        flags = imgui.TableFlags_.scroll_y | imgui.TableFlags_.row_bg | imgui.TableFlags_.pad_outer_x
        is_wide = imgui.get_content_region_avail().x > 21 * em
        most_columns = 2 if session.names.are_long else 3
        columns = list(_COLUMNS.items())[: most_columns if is_wide else 1]
        if imgui.begin_table("layers", 1 + len(columns), flags, (0, -imgui.get_text_line_height_with_spacing())):
            imgui.table_setup_scroll_freeze(0, 1)
            imgui.table_setup_column("Layer", imgui.TableColumnFlags_.width_stretch)
            for title, width in columns:
                imgui.table_setup_column(title, imgui.TableColumnFlags_.width_fixed, width * em)
            imgui.table_headers_row()
            for i in self.matches(session):
                self._layer_row(session, i)
            imgui.end_table()
        name = session.device.info.name.split(" (")[0]
        imgui.text_disabled(f"{name}: a software driver, on the CPU" if session.device.info.is_software else name)

    def _layer_row(self, session: Session, index: int) -> None:
        layer = session.outcome.layers[index]
        imgui.table_next_column()
        is_shown = index == session.layer and not session.showing_result
        if imgui.selectable(f"##{index}", is_shown, imgui.SelectableFlags_.span_all_columns)[0]:
            self.actions.append(partial(session.select_layer, index))
        if index == session.layer != self._listed:
            self._listed = index
            if not imgui.is_item_visible():
                imgui.set_scroll_here_y()
        if imgui.is_item_hovered():
            imgui.set_tooltip(f"{printable(layer.name)}\n{layer.operators}, {layer.variant}, {layer.ms:.2f} ms")
        imgui.same_line(0, 0)
        imgui.text(_fitted(session, layer.name, imgui.get_content_region_avail().x) if imgui.is_item_visible() else "")
        cells = _shape(layer.tensor.shape), f"{layer.ms:.2f}", layer.variant
        for text in cells[: imgui.table_get_column_count() - 1]:
            imgui.table_next_column()
            (imgui.text if index == session.layer else imgui.text_disabled)(text)

    @staticmethod
    def _heading(session: Session) -> None:
        maps = session.maps
        if session.showing_result:
            imgui.text("Result")
            return
        imgui.text(_fitted(session, maps.layer.name, 0.45 * imgui.get_content_region_avail().x))
        imgui.same_line()
        about = f"{maps.layer.operators},  {_shape(maps.layer.tensor.shape)} {maps.tensor.dtype.name}"
        if maps.layer.attention and session.query:
            about = f"where {session.query.name} looks, by head"
        if maps.layer.tokens:
            about += f", as {maps.height}x{maps.width} patches"
        imgui.text_disabled(about)
        for count, text, colour in (
            (maps.dead.sum(), "dead", theme.DEAD),
            (maps.invalid.sum(), "with NaN or infinity", theme.INVALID),
        ):
            if count:
                imgui.same_line()
                imgui.text_colored((*colour[:3], 1), f"  {count} {text}")

    def _input(self, session: Session) -> None:
        self.insets.draw_input(session, self.stage)
        imgui.text_disabled(printable(session.source.caption(session.frame)))
        if session.source.steps:
            buttons: dict[str, Action] = {"Back": partial(self._step, session, -1)}
            if session.source.interval:
                buttons["Pause###play" if session.playing else "Play###play"] = _toggle(session, "playing")
            self._buttons(buttons | {"Next": partial(self._step, session, 1)})

    def _buttons(self, buttons: dict[str, Action]) -> None:
        gaps = (len(buttons) - 1) * imgui.get_style().item_spacing.x
        width = (imgui.get_content_region_avail().x - gaps) / len(buttons)
        for i, (label, action) in enumerate(buttons.items()):
            if i:
                imgui.same_line()
            if imgui.button(label, (width, 0)):
                self.actions.append(action)

    def _network(self, session: Session) -> None:
        if isinstance(session.subject, BuiltIn):
            imgui.separator_text("Network")
            for name, options in _SETTINGS.items():
                old = getattr(session.subject.settings, name)
                if (new := _choice(name.capitalize(), old, options)) != old:
                    self.actions.append(partial(session.adjust, **{name: new}))
        elif (found := session.outcome.prediction) and type(found) in _RANKINGS:
            ranking = found.ranking
            imgui.separator_text(_RANKINGS[type(found)].format(len(ranking)))
            for entry in ranking[: session.postprocessing.top]:
                start, inset = imgui.get_cursor_screen_pos(), imgui.get_style().frame_padding
                colour = [*(level / 255 for level in colour_of(entry.number)), 0.45]
                own = session.outcome.has_result and not (isinstance(found, Mask) and entry.number == 0)
                imgui.push_style_color(imgui.Col_.plot_histogram, colour if own else theme.BAR)
                imgui.progress_bar(0 if entry.is_raw else entry.score, (-1, 0), "")
                imgui.pop_style_color()
                text = f"{entry.text}   {printable(entry.label.split(',')[0])}"
                imgui.get_window_draw_list().add_text(start + inset, imgui.get_color_u32(imgui.Col_.text), text)

    def _display(self, session: Session) -> None:
        imgui.separator_text("Display")
        session.colour_map = _choice("Colours", session.colour_map, _COLOUR_MAPS)
        scopes = "per layer", "per channel"
        session.per_channel = _choice("Normalise", scopes[session.per_channel], scopes) == scopes[1]
        session.sorted = imgui.checkbox("Sort by activation", session.sorted)[1]
        session.overlay = imgui.checkbox("Overlay on the input", session.overlay)[1]
        save_png, show_help = partial(self.stage.save, session), partial(setattr, self, "helping", True)
        self._buttons({"Save PNG": save_png, "Save .npy": session.save_array, "Help": show_help})

    @staticmethod
    def _message(session: Session) -> None:
        with _floating("message", 0.88):
            imgui.push_text_wrap_pos(0.6 * imgui.get_io().display_size.x)
            lines = "\n".join(map(printable, session.message.splitlines()[:12]))
            if session.failed:
                imgui.text_colored(theme.WARNING, lines)
            else:
                imgui.text(lines)
            imgui.pop_text_wrap_pos()
            if imgui.button("Close"):
                session.message = ""

    def _help(self) -> None:
        with _floating("help", 0.5):
            imgui.separator_text("Keys")
            for keys, meaning in HELP.items():
                imgui.text_colored(theme.ACCENT, keys)
                imgui.same_line(11 * imgui.get_font_size())
                imgui.text(meaning)
            imgui.separator()
            imgui.text_disabled("A dead channel is all zero, and is struck through. NaN and infinity are magenta.")
            self.helping = not imgui.button("Close")
