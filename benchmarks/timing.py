"""Timing and table printing, shared by the benchmarks."""

import math
import time
import timeit
from collections.abc import Callable, Iterable, Sequence


def best_seconds(call: Callable[[], object], repeats: int = 5, at_least: float = 0.02) -> float:
    """The best time for one call, after one untimed call that pays for any compilation.

    Quick calls are looped until a repeat lasts `at_least` seconds.
    """
    call()
    best, loops = math.inf, 1
    for _ in range(repeats):
        start = time.perf_counter()
        for _ in range(loops):
            call()
        seconds = (time.perf_counter() - start) / loops
        best, loops = min(best, seconds), max(1, int(at_least / seconds))
    return best


def seconds_of_calls(call: Callable[[], object], count: int) -> list[float]:
    """The time of each of `count` calls, after one that is not timed."""
    time.sleep(0.1)  # The last library's threads are still spinning.
    call()
    return timeit.repeat(call, repeat=count, number=1)


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print Markdown, each row as soon as it has been measured."""
    print("\n| " + " | ".join(header) + " |\n|" + "---|" * len(header))
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
