"""Runs a small network of fixed filters through all four core functions, checks it, and saves its feature maps."""

import argparse
import sys
from pathlib import Path

from gcompute import Device, reference
from gcompute.apps.cli import guarded
from gcompute.apps.sheets import sheet, stacked
from gcompute.apps.showcase import Settings, Showcase
from gcompute.apps.vision.pictures import generated_picture, read_picture, save_picture
from gcompute.core.dtypes import FLOATS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", help="default: a generated one")
    parser.add_argument("--dtype", choices=FLOATS, default="float32")
    parser.add_argument("--output", type=Path, default=Path("out/feature_maps.png"))
    options = parser.parse_args()
    picture = read_picture(options.picture) if options.picture else generated_picture()
    picture.thumbnail((1024, 1024))

    with Device() as device:
        print(device.info, end="\n\n")
        network = Showcase(device, picture.size, Settings(dtype=options.dtype))
        network.run(picture)
        with device.profile() as report:
            for _ in range(10):
                network.run(picture)
        print(report, end="\n\n")

        x, right = network.input.numpy(), True
        pages = [sheet("input", x[0])]
        for step in network.steps:
            expected, x = step.plain(x), step.output.numpy()
            name, matches = type(step.function).__name__, reference.matches(x, expected)
            print(
                f"{name:17} {'matches' if matches else 'DIFFERS FROM'} the reference "
                f"(error {reference.error(x, expected):.0e})"
            )
            pages.append(sheet(name, x[0]))
            right &= matches

    options.output.parent.mkdir(parents=True, exist_ok=True)
    save_picture(stacked(pages), options.output)
    print(f"\nSaved {options.output}")
    return 0 if right else 1


if __name__ == "__main__":
    sys.exit(guarded(main))
