"""List the devices and their limits."""

from argparse import ArgumentParser, Namespace

from gcompute.backends import BACKENDS, backend_devices, unreachable_gpu
from gcompute.core import DeviceError


def add_arguments(parser: ArgumentParser) -> None:
    pass


def main(options: Namespace) -> int:
    found = []
    for backend in BACKENDS:
        try:
            listed = backend_devices(backend)
        except DeviceError as error:
            print(f"{backend}: none. {error}\n")
            continue
        found += listed
        for info in listed:
            print(info)
            for name, value in vars(info.limits).items():
                print(f"    {name.replace('_', ' '):16} {value}")
            print()
    if found and all(info.is_software for info in found):
        print("No GPU was found. A software driver is for testing: native CPU inference is several times faster.")
    if all(info.is_software for info in found) and (advice := unreachable_gpu()):
        print(advice)
    return 0 if found else 1
