"""Watch a network's feature maps, live."""

from argparse import ArgumentParser, Namespace

from gcompute.apps.cli import options as shared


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
    from gcompute.apps.viewer import start

    start(options, shared.preprocessing(options), shared.postprocessing(options), shared.model_options(options))
    return 0
