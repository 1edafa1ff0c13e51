"""What a driver prints."""

import io
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def standard_error() -> Iterator[io.StringIO]:
    """Once the block ends, the result holds all that the process wrote there."""
    text, saved = io.StringIO(), os.dup(2)
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        os.dup2(log.fileno(), 2)
        try:
            yield text
        finally:
            os.dup2(saved, 2)
            os.close(saved)
            log.seek(0)
            text.write(log.read())
