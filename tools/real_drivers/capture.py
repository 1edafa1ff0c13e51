"""What a driver prints."""

import ctypes
import io
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def printed() -> Iterator[io.StringIO]:
    """Once the block ends, the result holds all that the process wrote to standard output and standard error."""
    sys.stdout.flush()
    text, saved = io.StringIO(), {number: os.dup(number) for number in (1, 2)}
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        for number in saved:
            os.dup2(log.fileno(), number)
        try:
            yield text
        finally:
            ctypes.CDLL(None).fflush(None)
            for number, original in saved.items():
                os.dup2(original, number)
                os.close(original)
            log.seek(0)
            text.write(log.read())
