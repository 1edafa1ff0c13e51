"""Timing on a noisy machine: contenders take turns, and each is judged by its median."""

import statistics
import time
from collections.abc import Callable, Mapping


def race[Key](
    contenders: Mapping[Key, Callable[[], object]], rounds: int, seconds: float = 0, streak: int = 1
) -> dict[Key, float]:
    """Each one's median seconds, after one run to warm up, over `rounds` or as many more as fill `seconds`.

    In each round, each runs `streak` times in a row.
    """
    for run in contenders.values():
        run()
    times: dict[Key, list[float]] = {key: [] for key in contenders}
    done, end = 0, time.perf_counter() + seconds
    while done < rounds or time.perf_counter() < end:
        order = list(contenders)[:: -1 if done % 2 else 1]  # so that none always follows the same one
        for key in order:
            for _ in range(streak):
                start = time.perf_counter()
                contenders[key]()
                times[key].append(time.perf_counter() - start)
        done += 1
    return {key: statistics.median(values) for key, values in times.items()}
