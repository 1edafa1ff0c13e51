"""Watch a network's feature maps, live."""

from argparse import ArgumentParser, Namespace
from contextlib import closing
from pathlib import Path

from gcompute.apps.cli import options as shared
from gcompute.apps.vision.pictures import save_picture
from gcompute.backends import parse_device
from gcompute.core.errors import require
from gcompute.core.files import refuse_overwriting
from gcompute.runtime.device import Device


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="*", metavar="FILE", help="an .onnx model; a picture, a folder of them, or a video"
    )
    parser.add_argument("--camera", type=int, nargs="?", const=0, metavar="N", help="watch /dev/videoN; default: 0")
    parser.add_argument("--layer", help="the layer to show first, or the only one to export")
    parser.add_argument("--window", type=shared.size, default=(1280, 720), metavar="WxH", help="default: 1280x720")
    parser.add_argument("--screenshot", metavar="PNG", help="draw one full frame, save it and exit")
    parser.add_argument("--export", metavar="DIR", help="write a labelled sheet for each layer; needs no display")
    shared.add_model_arguments(parser)


def main(options: Namespace) -> int:
    require("matplotlib", "viewer")
    from gcompute.apps.viewer.export import export
    from gcompute.apps.viewer.session import Session

    files = [Path(name) for name in options.files]
    if options.camera is not None:
        if any(path.suffix.lower() not in (".onnx", ".txt") for path in files):
            raise ValueError("give --camera or pictures, not both")
        files.append(Path(f"/dev/video{options.camera}"))
    labels = [Path(options.labels)] if options.labels else []
    processing = shared.preprocessing(options), shared.postprocessing(options)
    loading = {"dtype": options.dtype, "fallback": options.fallback}
    if options.export:
        with closing(Session(Device.named(options.device), *processing, **loading)) as session:
            session.open(files)
            export(session, Path(options.export), options.layer, labels)
        return 0

    if options.device and parse_device(options.device) != ("gles", None):
        raise ValueError("the window runs on its own OpenGL ES context; --device is for --export")
    for module in ("imgui_bundle", "glfw"):  # in this order, so that they share one GLFW library
        require(module, "viewer")
    from gcompute.apps.viewer.window import Window

    with (
        Window(options.window, visible=not options.screenshot) as window,
        closing(Session(window.device, *processing, progress=window.show_progress, **loading)) as session,
    ):
        session.open(files)
        if options.layer:
            session.select_layer(session.find(options.layer))
        if options.screenshot:
            refuse_overwriting([options.screenshot], [*session.files, *labels])
            save_picture(window.screenshot(session), options.screenshot)
        else:
            window.run(session)
    return 0
