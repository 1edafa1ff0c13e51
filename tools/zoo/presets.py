"""Checks `gcompute run` on real photos against the predictions of each family's own library."""

import argparse
import json
import shutil
import sys
import tempfile
import warnings
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import skimage.data
import torch
from PIL import Image

from gcompute.apps import cli
from gcompute.core.tables import table
from tools.zoo.predictions import FAMILIES

LEAST_SHARE = 0.9  # resizing rounds differently, which tips a few boxes over a threshold or an overlap
_TOLERANCES = {"class": 0, "score": 0.03, "angle": 0.03}
_PLACE = 0.01  # of the photo's longer side
_MASK = 0.85  # intersection over union


def _is_alike(ours: dict[str, Any], theirs: dict[str, Any], side: int) -> bool:
    for key, value in theirs.items():
        if key == "mask":
            counts = ours["mask"]["counts"]
            mask = np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(value.shape, order="F")
            if (mask & (value > 0)).sum() < _MASK * (mask | (value > 0)).sum():
                return False
            continue
        own = [(point["x"], point["y"]) for point in ours[key]] if key == "keypoints" else ours[key]
        if np.abs(np.subtract(own, value)).max() > _TOLERANCES.get(key, _PLACE * side):
            return False
    return True


def _agreement(record: dict[str, Any], drawn: Path, theirs: Any, side: int) -> tuple[int, int]:
    """How many boxes, classes or pixels agree, and how many there are on the side that has more."""
    if isinstance(theirs, Image.Image):
        apart = np.abs(np.asarray(Image.open(drawn), int) - np.asarray(theirs))
        return int((apart <= (0 if theirs.mode == "P" else 8)).sum()), apart.size
    ours = [found for found in record.get("classes", record.get("boxes", [])) if found.get("area") != 0]
    theirs = [found for found in theirs if np.any(found.get("mask", True))]
    alike = sum(any(_is_alike(own, found, side) for own in ours) for found in theirs)
    return alike, max(len(ours), len(theirs))


def _check(name: str, folder: Path, photos: list[Path]) -> list[object]:
    make, options = FAMILIES[name]
    torch.manual_seed(0)
    predict, results = make(folder / "net.onnx"), folder / "results.jsonl"
    line = ["run", folder / "net.onnx", *photos, "-o", results, "-o", folder / "drawn", *options.split()]
    if cli.main(list(map(str, line))):
        return [name, "failed", "", ""]
    records, counts = map(json.loads, results.read_text().splitlines()), np.zeros(2, int)
    for photo, record in zip(photos, records, strict=True):
        counts += _agreement(
            record, folder / "drawn" / f"{photo.stem}.png", predict(photo), max(Image.open(photo).size)
        )
    return [name, "right" if counts[0] >= LEAST_SHARE * counts[1] > 0 else "wrong", *counts.tolist()]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.zoo.presets", description=__doc__)
    parser.add_argument("names", nargs="*", help="default: all")
    names, rows = parser.parse_args().names or FAMILIES, []
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as place, torch.no_grad():
        photos = [Path(shutil.copy(str(files("ultralytics") / "assets" / n), place)) for n in ("bus.jpg", "zidane.jpg")]
        Image.fromarray(skimage.data.chelsea()).save(cat := Path(place, "cat.png"))
        for name in names:
            rows.append(_check(name, Path(place), [*photos, cat]))
            print(*rows[-1], file=sys.stderr)
    print(table(("model", "verdict", "alike", "of"), rows, text_columns=2))
    return any(row[1] != "right" for row in rows)


if __name__ == "__main__":
    sys.exit(main())
