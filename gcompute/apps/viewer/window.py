"""The GLFW window, its OpenGL ES context and the frame loop."""

import ctypes
import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Self

from imgui_bundle import imgui  # isort: skip  (before glfw, so that they share one GLFW library)
import glfw
from PIL import Image

from gcompute.apps.viewer import theme
from gcompute.apps.viewer.canvas import BACKGROUND, Canvas
from gcompute.apps.viewer.panels import Panels, draw_progress
from gcompute.apps.viewer.session import Session
from gcompute.core import DeviceError
from gcompute.runtime.device import Device

_SETTLING = 3  # frames that Dear ImGui needs to lay itself out after a change
_INPUT_EVENTS = "key", "char", "mouse_button", "cursor_pos", "cursor_enter", "scroll"
_WINDOW_EVENTS = "framebuffer_size", "window_refresh", "window_content_scale"


def _no_window(what: str) -> DeviceError:
    reason = os.fsdecode(glfw.get_error()[1] or "no reason given")
    return DeviceError(f"{what} ({reason}). Use --export DIR to write the feature maps without a display.")


class Window:
    def __init__(self, size: tuple[int, int], visible: bool = True) -> None:
        self.frames, self._unsettled, self._due = 0, _SETTLING, 0.0
        self._dropped: list[Path] = []
        with ExitStack() as undo:
            self._open(size, visible, undo)
            self._undo = undo.pop_all()

    def _open(self, size: tuple[int, int], visible: bool, undo: ExitStack) -> None:
        glfw.ERROR_REPORTING = "ignore"
        if not glfw.init():
            raise _no_window("there is no display to open a window on")
        undo.callback(glfw.terminate)
        glfw.window_hint(glfw.CLIENT_API, glfw.OPENGL_ES_API)
        glfw.window_hint(glfw.CONTEXT_CREATION_API, glfw.EGL_CONTEXT_API)
        glfw.window_hint(glfw.CONTEXT_VERSION_MAJOR, 3)
        glfw.window_hint(glfw.CONTEXT_VERSION_MINOR, 1)
        glfw.window_hint(glfw.DEPTH_BITS, 0)
        glfw.window_hint(glfw.STENCIL_BITS, 0)
        glfw.window_hint(glfw.VISIBLE, visible)
        glfw.window_hint(glfw.SCALE_TO_MONITOR, True)
        self.handle = glfw.create_window(*size, "gcompute", None, None)
        if not self.handle:
            raise _no_window("no OpenGL ES 3.1 window could be opened")
        glfw.set_window_size_limits(self.handle, 480, 320, glfw.DONT_CARE, glfw.DONT_CARE)
        glfw.make_context_current(self.handle)
        glfw.swap_interval(1)
        self.device = undo.enter_context(Device.from_context())

        for event in (*_INPUT_EVENTS, *_WINDOW_EVENTS):  # Dear ImGui's callbacks go on to these
            getattr(glfw, f"set_{event}_callback")(self.handle, self._wake)
        glfw.set_drop_callback(self.handle, lambda _, paths: self.drop(paths))
        undo.callback(imgui.destroy_context, imgui.create_context())
        imgui.get_io().set_ini_filename(None)
        theme.load_font()
        imgui.backends.glfw_init_for_opengl(ctypes.cast(self.handle, ctypes.c_void_p).value or 0, True)
        undo.callback(imgui.backends.glfw_shutdown)
        imgui.backends.opengl3_init("#version 300 es")
        undo.callback(imgui.backends.opengl3_shutdown)
        self.panels = Panels(Canvas(self.device))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._undo.close()

    def _wake(self, *event: object) -> None:
        # Dear ImGui may take queued events one a frame.
        self._unsettled = min(self._unsettled + 1, 60) if self._unsettled >= _SETTLING else _SETTLING

    def drop(self, paths: list[str]) -> None:
        self._dropped += map(Path, paths)
        self._wake()

    def _render(self, draw: Callable[[], None]) -> None:
        pixels, points = glfw.get_framebuffer_size(self.handle), glfw.get_window_size(self.handle)
        theme.apply(glfw.get_window_content_scale(self.handle)[0] * max(points[0], 1) / max(pixels[0], 1))
        imgui.backends.opengl3_new_frame()
        imgui.backends.glfw_new_frame()
        imgui.new_frame()
        draw()
        imgui.render()
        self.device.context.screen.use()
        self.device.context.screen.clear(*BACKGROUND, 1)
        imgui.backends.opengl3_render_draw_data(imgui.get_draw_data())

    def show_progress(self, done: int, total: int) -> None:
        glfw.poll_events()
        self._render(partial(draw_progress, done, total))
        glfw.swap_buffers(self.handle)

    def screenshot(self, session: Session) -> Image.Image:
        for _ in range(_SETTLING):
            self._render(partial(self.panels.draw, session))
        size = glfw.get_framebuffer_size(self.handle)
        pixels = self.device.context.screen.read((0, 0, *size), components=4)
        return Image.frombytes("RGBA", size, pixels).convert("RGB").transpose(Image.Transpose.FLIP_TOP_BOTTOM)

    def turn(self, session: Session, timeout: float = 0.5) -> None:
        """Draw a frame if anything has happened, waiting up to `timeout` seconds for it to."""
        actions = self.panels.actions
        wait = min(self._due - time.monotonic(), timeout) if session.animating else timeout
        if wait > 0 and not self._unsettled:
            glfw.wait_events_timeout(wait)
        else:
            glfw.poll_events()
        if self._dropped:
            actions.append(partial(session.open, self._dropped))
            self._dropped = []
        if session.animating and time.monotonic() >= self._due:
            self._due = time.monotonic() + (session.source.interval or 0)
            with session.reporting():
                session.step(1)
            self._unsettled = max(self._unsettled, _SETTLING if session.message else 1)
        if self._unsettled:
            self._unsettled -= 1
            self._render(partial(self.panels.draw, session))
            glfw.swap_buffers(self.handle)
            self.frames += 1
        while actions:
            with session.reporting():
                actions.popleft()()
            self._wake()

    def run(self, session: Session) -> None:
        while not (glfw.window_should_close(self.handle) or self.panels.quitting):
            self.turn(session)
