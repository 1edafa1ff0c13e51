"""Keeps a device at work while threads prepare its inputs and finish its outputs."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from gcompute.core.overlap import ahead

THREADS = min(os.cpu_count() or 1, 16)


class Threads:
    """Pillow, FFmpeg and NumPy work without the GIL, so threads are enough."""

    def __init__(self, pool: ThreadPoolExecutor, count: int) -> None:
        self._pool, self._count = pool, count

    def map[T, R](self, function: Callable[[T], R], things: Iterable[T], promptly: bool = False) -> Iterator[R]:
        """In order, with only a few things in memory at a time.

        It buffers results, so that the reader need not wait. With `promptly`, it yields each as soon as it is done.
        """
        futures = (self._pool.submit(function, thing) for thing in things)
        return (future.result() for future in ahead(futures, 2 * self._count, lambda f: promptly and f.done()))


@contextmanager
def threads(count: int = THREADS) -> Iterator[Threads]:
    pool = ThreadPoolExecutor(count)
    try:
        yield Threads(pool, count)
    finally:
        pool.shutdown(cancel_futures=True)
