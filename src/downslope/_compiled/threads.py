"""Threads for kernels: how many to use, and a pool whose help is welcome but never required.

These are plain Python threads that run kernels without the GIL. The calling thread can always
finish the job alone, so a busy pool or a fork costs speed and nothing else.
"""

import contextlib
import ctypes
import functools
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from downslope._checks import whole_number

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_THREADS = 256
_LIMITS = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="downslope")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


@functools.cache
def _machine() -> tuple[int, list[Any]]:
    """The cores that a container's quota allows, and the BLAS libraries that are loaded."""
    import joblib
    import threadpoolctl

    libraries = threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers
    return joblib.cpu_count(only_physical_cores=True), libraries


def thread_count(threads: int | None = None) -> int:
    """`threads`, or else the most that the machine, the environment and threadpoolctl allow.

    joblib limits its worker processes through the same environment variables.
    """
    if threads is not None:
        return min(whole_number(threads, "threads"), MAX_THREADS)
    cores, libraries = _machine()
    limits = [cores, MAX_THREADS, *(library.num_threads for library in libraries)]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    settings = (os.environ.get(name, "").split(",")[0].strip() for name in _LIMITS)
    limits += [int(setting) for setting in settings if setting.isdecimal()]
    return int(min(limit for limit in limits if limit))


@functools.cache
def _c_library() -> Any:
    return ctypes.PyDLL(None)


def _current_core() -> int | None:
    return _c_library().sched_getcpu() if sys.platform == "linux" else None


def _leave(core: int | None) -> None:
    """Move this thread off `core`, without tying it to another.

    In a virtual machine, Linux may wake a thread on its waker's core and leave both there for long.
    """
    if sys.platform == "linux" and _current_core() == core:
        allowed = os.sched_getaffinity(0)
        with contextlib.suppress(OSError):  # There is no other, or a sandbox forbids it.
            os.sched_setaffinity(0, allowed - {core})
            os.sched_setaffinity(0, allowed)


def with_helpers(work: Callable[[int], Result], threads: int) -> Result:
    """Run `work(0)` here and offer `work(1)`, `work(2)`, … to other threads.

    Offers not taken up when `work(0)` ends are withdrawn; the others are waited for.
    """
    offers: list[Future[Result]] = []
    callers_core = _current_core()

    def help_out(member: int) -> Result:
        _leave(callers_core)
        return work(member)

    try:
        with contextlib.suppress(RuntimeError):  # No thread can start, as when Python is exiting.
            offers.extend(_pool().submit(help_out, member) for member in range(1, threads))
        return work(0)
    finally:
        for offer in [offer for offer in offers if not offer.cancel()]:
            offer.result()


def map_in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> list[Result]:
    """`function` of each item, in order. An error or Ctrl-C drops the items not yet started."""
    waiting = deque(enumerate(items))
    results: list[Any] = [None] * len(waiting)

    def work(member: int) -> None:
        try:
            while True:
                try:
                    position, item = waiting.popleft()
                except IndexError:
                    return
                results[position] = function(item)
        finally:
            waiting.clear()

    with_helpers(work, min(threads, len(results)))
    return results
