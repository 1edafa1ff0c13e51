"""Defers Ctrl-C and other signals around code that cannot survive an exception from their handlers."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_SIGNALS: list[int] = sorted(signal.valid_signals())


@contextmanager
def uninterrupted() -> Iterator[None]:
    """The handler of a signal that comes during the block is called at its end."""
    with ExitStack() as deferred, ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            handlers = {number: handler for number in _SIGNALS if callable(handler := signal.getsignal(number))}
            for number, handler in handlers.items():
                restore.callback(signal.signal, number, handler)
                signal.signal(number, lambda caught, frame: deferred.callback(handlers[caught], caught, frame))
        yield
