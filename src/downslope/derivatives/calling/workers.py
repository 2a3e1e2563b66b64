"""Running independent calls in turn, on joblib's workers, or through any `map`."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from numbers import Integral
from typing import Any, TypeAlias

from downslope._checks import InputError, InputTypeError

Map: TypeAlias = Callable[[Callable[[Any], Any], Iterable[Any]], list[Any]]
Workers: TypeAlias = int | Callable[..., Iterable[Any]] | None


@contextmanager
def mapper(workers: Workers) -> Iterator[Map]:
    """Yield a function `(function, items) -> list` that keeps the order of the items.

    `None` calls in turn. A count starts joblib workers (−1 for every core), on the backend that
    `joblib.parallel_config` names. Anything else is called like the built-in `map`; if it
    returns futures, as a Dask client's does, they are waited for.
    """
    if workers is None:
        yield in_turn
    elif callable(workers):
        yield partial(_gather, workers)
    elif isinstance(workers, bool) or not isinstance(workers, Integral):
        raise InputTypeError(
            f"workers must be a count or a map function such as pool.map, not {workers!r}"
        )
    elif workers == 0:
        raise InputError("workers must be at least 1, or -1 for every core, not 0")
    else:
        from joblib import Parallel, delayed

        # Without max_nbytes=None, large arrays would reach the function read-only.
        with Parallel(n_jobs=int(workers), max_nbytes=None) as parallel:
            yield lambda function, items: list(parallel(map(delayed(function), items)))


def in_turn(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    return [*map(function, items)]


def _gather(
    any_map: Callable[..., Iterable[Any]], function: Callable[[Any], Any], items: Iterable[Any]
) -> list[Any]:
    results = list(any_map(function, list(items)))
    return [item.result() if hasattr(item, "add_done_callback") else item for item in results]
