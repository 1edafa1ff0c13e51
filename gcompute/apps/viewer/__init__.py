"""The feature-map viewer. Needs the `viewer` extra."""

from argparse import Namespace
from contextlib import closing
from pathlib import Path
from typing import Any

from gcompute.apps.viewer.session import Session
from gcompute.apps.vision.options import Postprocessing, Preprocessing
from gcompute.apps.vision.pictures import save_picture
from gcompute.backends import parse_device
from gcompute.core.errors import require
from gcompute.core.files import refuse_overwriting
from gcompute.runtime.device import Device


def start(options: Namespace, preprocessing: Preprocessing, asked: Postprocessing, loading: dict[str, Any]) -> None:
    require("matplotlib", "viewer")
    files = [Path(name) for name in options.files]
    if options.camera is not None:
        if any(path.suffix.lower() not in (".onnx", ".txt") for path in files):
            raise ValueError("give --camera or pictures, not both")
        files.append(Path(f"/dev/video{options.camera}"))
    device, labels = loading.pop("device"), [Path(options.labels)] if options.labels else []
    if options.export:
        from gcompute.apps.viewer.export import export

        with closing(Session(Device.named(device), preprocessing, asked, **loading)) as session:
            session.open(files)
            export(session, Path(options.export), options.layer, labels)
        return

    if device and parse_device(device) != ("gles", None):
        raise ValueError("the window runs on its own OpenGL ES context; --device is for --export")
    for module in ("imgui_bundle", "glfw"):  # in this order, so that they share one GLFW library
        require(module, "viewer")
    from gcompute.apps.viewer.window import Window

    with (
        Window(options.window, visible=not options.screenshot) as window,
        closing(Session(window.device, preprocessing, asked, progress=window.show_progress, **loading)) as session,
    ):
        session.open(files)
        if options.layer:
            session.select_layer(session.find(options.layer))
        if options.screenshot:
            refuse_overwriting([options.screenshot], [*session.files, *labels])
            save_picture(window.screenshot(session), options.screenshot)
        else:
            window.run(session)
