"""The `gcompute` command."""

import argparse
import io
import os
import sys
from collections.abc import Callable, Sequence

from gcompute.apps.cli import bench, calibrate, check, devices, run, view
from gcompute.core.errors import USER_ERRORS, explain
from gcompute.core.tables import printable


def guarded(command: Callable[[], int]) -> int:
    """A command's exit status. A user's mistake is a message, not a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # class names need not fit the terminal's encoding
    try:
        return command()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or flushing at exit fails again
        return 141
    except USER_ERRORS as error:
        lines = explain(error).splitlines()
        if any("fallback=True" in line for line in lines):
            lines.append("On the command line, give --fallback.")
        print("error:", "\n".join(map(printable, lines)), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="gcompute", description="CNN kernels and ONNX models on any GPU.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (devices, check, calibrate, bench, run, view):
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.set_defaults(main=module.main)
        module.add_arguments(command)
    options = parser.parse_args(arguments)
    return guarded(lambda: options.main(options))
