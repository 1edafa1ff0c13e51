"""`gcompute run` on a folder of 1,000 JPEGs, against `model.map` on ready arrays and against decoding alone."""

import contextlib
import io
import itertools
import os
import subprocess
import tempfile
import time
from argparse import Namespace
from collections import deque
from collections.abc import Callable
from pathlib import Path

import numpy as np
import skimage.data
from onnx import parser, save
from PIL import Image

from benchmarks.common import PYTHON, model_stem, show
from gcompute import Device, Model
from gcompute.apps import cli
from gcompute.apps.batch.overlap import threads
from gcompute.apps.vision.options import Postprocessing, Preprocessing
from gcompute.apps.vision.pictures import read_picture
from gcompute.apps.vision.pipeline import Pipeline
from gcompute.backends import BACKENDS

_PICTURES, _ROUNDS = 1000, 3
_TRIVIAL = """<ir_version: 8, opset_import: ["" : 18]> trivial (float[1, 3, 224, 224] x) => (float[1, 3] y)
    { corner = MaxPool<kernel_shape = [1, 1], strides = [224, 224]>(x)  y = Flatten(corner) }"""


def _album(folder: Path, size: tuple[int, int], count: int) -> Path:
    """Four photos, each under many names."""
    folder.mkdir()
    for number, subject in zip(range(count), itertools.cycle(("astronaut", "chelsea", "coffee", "rocket"))):
        if number < 4:
            Image.fromarray(getattr(skimage.data, subject)()).resize(size).save(folder / f"{number}.jpg", quality=90)
        else:
            os.link(folder / f"{number % 4}.jpg", folder / f"{number}.jpg")
    return folder


def _arguments(device: Device, model: Path, album: Path, suffix: str) -> list[str]:
    name = f"{device.info.backend}:{device.info.index}"
    return ["run", str(model), str(album), "--device", name, "-o", str(album.with_suffix(suffix))]


def _cost(work: Callable[[], object], pictures: int) -> np.ndarray:
    """Seconds a picture, by the clock and of the processor."""
    start = np.array([time.perf_counter(), time.process_time()])
    work()
    return ([time.perf_counter(), time.process_time()] - start) / pictures


def _rates(device: Device, path: Path, album: Path) -> list[float]:
    """The command's time includes opening its device, and loading and planning the model; the others' do not.

    Those are timed on a part of the pictures, just before and just after each run of the command.
    """
    model, files = Model(path, device), sorted(album.iterdir())[: _PICTURES // 4]
    prepare = Pipeline(model.network, Preprocessing(), Postprocessing()).preprocessor
    ready = [prepare(read_picture(file)).inputs for file in files[:4]]
    model.run(ready[0])

    def mapping() -> None:
        deque(model.map(itertools.islice(itertools.cycle(ready), len(files))), 0)

    def decoding() -> None:
        with threads() as pool:
            deque(pool.map(lambda file: prepare(read_picture(file)), files), 0)

    def command() -> None:
        with contextlib.redirect_stderr(io.StringIO()) as said:
            if cli.main(_arguments(device, path, album, ".csv")):
                raise SystemExit(said.getvalue())

    def parts() -> list[np.ndarray]:
        return [_cost(mapping, len(files)), _cost(decoding, len(files))]

    between, runs = [parts()], []
    for _ in range(_ROUNDS):
        runs.append(_cost(command, _PICTURES))
        between.append(parts())
    around = np.add(between[:-1], between[1:]) / 2  # by round, part and kind of time
    rates = 1 / np.median([*around[..., 0].T, np.array(runs)[:, 0]], 1)
    return [*rates.tolist(), *(100 * np.median(around.max(1) / runs, 0)).tolist()]


def _peak_megabytes(arguments: list[str]) -> float:
    """The kernel's own mark, as the usage that it reports for a child starts from its parent's."""
    code = "import sys; from gcompute.apps import cli; sys.exit(cli.main() or print(open('/proc/self/status').read()))"
    status = subprocess.run([*PYTHON, "-c", code, *arguments], capture_output=True, text=True, check=True).stdout
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def run(devices: list[Device], options: Namespace) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        save(parser.parse_model(_TRIVIAL), trivial := folder / "trivial.onnx")
        mobilenet = Path(f"{model_stem('mobilenetv2')}.onnx")
        small = _album(folder / "small", (500, 375), _PICTURES)
        cases = {
            "MobileNetV2, 500x375": (mobilenet, small),
            "trivial model, 1920x1080": (trivial, _album(folder / "large", (1920, 1080), _PICTURES)),
        }
        rows = [
            [f"{case}, {device.info.backend}", *_rates(device, *cases[case])]
            for case in cases
            if options.only in case
            for device in devices
        ]
        show("Pictures a second", ["case", "map", "decoding", "run", "% of the slower", "% by CPU time"], rows)

        few = _album(folder / "few", (500, 375), _PICTURES // 10)
        peaks = [
            [
                device.info.backend,
                *(_peak_megabytes(_arguments(device, mobilenet, each, ".npz")) for each in (few, small)),
            ]
            for device in devices
        ]
        show("Peak MB of MobileNetV2", ["back end", f"{_PICTURES // 10} pictures", f"{_PICTURES} pictures"], peaks)


if __name__ == "__main__":
    opened = [Device(backend) for backend in BACKENDS]
    print(*(device.info for device in opened), sep="\n")
    run(opened, Namespace(only=""))
