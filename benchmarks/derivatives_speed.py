"""Time for derivatives of cheap functions, beside SciPy, numdifftools and jacobi.

    python -m benchmarks.derivatives_speed

SciPy always sends many points in one call, so it is compared with `vectorized=True`; the others
send one, like Downslope's default. Errors are relative to the largest entry of the closed form.
"""

import time
from collections.abc import Callable, Iterator

import jacobi
import numdifftools
import numpy as np
from scipy import differentiate

import downslope as ds
from benchmarks.timing import best_seconds, duration, print_table

Calls = dict[str, Callable[[], object]]


def scalar(x):
    """Takes one point, or points along the later axes, as SciPy sends them."""
    return np.sin(x).sum(axis=0) + np.exp(x[0] * x[1])


def scalar_gradient(x):
    slopes = np.cos(x)
    slopes[:2] += x[1::-1] * np.exp(x[0] * x[1])
    return slopes


def scalar_hessian(x):
    matrix = np.diag(-np.sin(x))
    matrix[:2, :2] += np.exp(x[0] * x[1]) * (np.outer(x[1::-1], x[1::-1]) + 1 - np.eye(2))
    return matrix


def vector(x):
    return np.sin(x) * x.mean(axis=0)


def vector_jacobian(x):
    return np.diag(np.cos(x) * x.mean()) + np.sin(x)[:, None] / len(x)


def measure(call: Callable[[], object], truth) -> tuple[float, float]:
    start = time.perf_counter()
    result = call()
    seconds = time.perf_counter() - start
    error = np.max(np.abs(np.asarray(result) - truth)) / np.max(np.abs(truth))
    return (best_seconds(call, 7 if seconds < 0.05 else 2) if seconds < 0.5 else seconds), error


def row(name: str, truth, ours: Callable[[], object], peers: Calls) -> list[str]:
    seconds, error = measure(ours, truth)
    found = {peer: measure(call, truth) for peer, call in peers.items()}
    fastest = min(found, key=lambda peer: found[peer][0])
    peer_seconds, peer_error = found[fastest]
    return [
        name,
        f"{duration(seconds)} ({error:.0e})",
        f"{fastest} {duration(peer_seconds)} ({peer_error:.0e})",
        f"{peer_seconds / seconds:.1f}×",
    ]


def many_variables(size: int) -> Iterator[list[str]]:
    x = np.linspace(0.3, 1.4, size)
    for ours, f, truth, in_scipy, in_numdifftools in (
        (ds.gradient, scalar, scalar_gradient, differentiate.jacobian, numdifftools.Gradient),
        (ds.jacobian, vector, vector_jacobian, differentiate.jacobian, numdifftools.Jacobian),
        (ds.hessian, scalar, scalar_hessian, differentiate.hessian, numdifftools.Hessian),
    ):
        yield from both_ways(x, ours, f, truth(x), in_scipy, in_numdifftools)


def both_ways(x, ours, f, truth, in_scipy, in_numdifftools) -> Iterator[list[str]]:
    name, is_hessian = f"{ours.__name__}, {len(x)} variables", ours is ds.hessian
    peers: Calls = {"numdifftools": lambda: in_numdifftools(f)(x)}
    if not is_hessian:
        peers["jacobi"] = lambda: jacobi.jacobi(f, x)[0]
    yield row(name, truth, lambda: ours(f, x), peers)
    yield row(
        f"{name}, vectorized",
        truth,
        lambda: ours(lambda points: f(points.T).T, x, vectorized=True),
        {"SciPy": lambda: getattr(in_scipy(f, x), "ddf" if is_hessian else "df")},
    )


def at_points(name: str, x) -> list[str]:
    peers: Calls = {
        "SciPy": lambda: differentiate.derivative(np.exp, x).df,
        "numdifftools": lambda: numdifftools.Derivative(np.exp)(x),
        "jacobi": lambda: jacobi.jacobi(np.exp, x, diagonal=np.ndim(x) > 0)[0],
    }
    return row(name, np.exp(x), lambda: ds.derivative(np.exp, x, vectorized=np.ndim(x) > 0), peers)


def large_gradient() -> list[str]:
    """SciPy is left out: it would hold all its points at once, 6.4 GB of them."""
    x = np.linspace(0.3, 1.4, 10_000)

    def f(x):
        return np.sqrt(x @ x)

    peers: Calls = {
        "numdifftools": lambda: numdifftools.Gradient(f)(x),
        "jacobi": lambda: jacobi.jacobi(f, x)[0],
    }
    return row("gradient, 10,000 variables", x / f(x), lambda: ds.gradient(f, x), peers)


def rows() -> Iterator[list[str]]:
    yield at_points("derivative, one point", 1.0)
    yield at_points("derivative, 10,000 points, vectorized", np.linspace(0.3, 1.4, 10_000))
    yield from many_variables(2)
    yield from many_variables(100)
    yield large_gradient()


if __name__ == "__main__":
    print_table(["Call", "Downslope (error)", "Fastest peer (error)", "Speed-up"], rows())
