"""Keeps several pieces of work in flight."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator


def ahead[T](started: Iterable[T], count: int, is_ready: Callable[[T], bool] = lambda _: False) -> Iterator[T]:
    """Starts `count` items ahead of the one that it yields, or fewer if that one is ready.

    If starting one raises, those before it are yielded first.
    """
    waiting: deque[T] = deque()
    try:
        for item in started:
            waiting.append(item)
            while waiting and (len(waiting) > count or is_ready(waiting[0])):
                yield waiting.popleft()
    except Exception:
        yield from waiting
        raise
    while waiting:
        yield waiting.popleft()
