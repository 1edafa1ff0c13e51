"""The feature-map viewer. Needs the `viewer` extra."""

from argparse import Namespace
from pathlib import Path

from gcompute.apps.pictures import save_picture
from gcompute.apps.preprocessing import Preprocessing
from gcompute.apps.viewer.session import Session
from gcompute.backends import parse_device
from gcompute.core.errors import require
from gcompute.runtime.device import Device


def start(options: Namespace, preprocessing: Preprocessing, labels: list[str] | None) -> None:
    require("matplotlib", "viewer")
    files = [Path(name) for name in options.files]
    if options.export:
        from gcompute.apps.viewer.export import export

        session = Session(Device.named(options.device), preprocessing, labels, options.dtype)
        session.open(files)
        export(session, Path(options.export), options.layer)
        return

    if options.device and parse_device(options.device) != ("gles", None):
        raise ValueError("the window runs on its own OpenGL ES context; --device is for --export")
    for module in ("imgui_bundle", "glfw"):  # in this order, so that they share one GLFW library
        require(module, "viewer")
    from gcompute.apps.viewer.window import Window

    with Window(options.window, visible=not options.screenshot) as window:
        session = Session(window.device, preprocessing, labels, options.dtype, window.show_progress, options.scores)
        session.open(files)
        if options.layer:
            session.select_layer(session.find(options.layer))
        if options.screenshot:
            save_picture(window.screenshot(session), options.screenshot)
        else:
            window.run(session)
