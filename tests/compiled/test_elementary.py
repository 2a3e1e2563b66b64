import mpmath
import numpy as np
import pytest
from numba import types

from downslope._compiled import elementary
from downslope._compiled.policy import array_type, kernel
from downslope._compiled.tracing import lanewise_from
from downslope._compiled.vectors import lanes_of, load_first, store_first

REFERENCES = {
    "exp": mpmath.exp,
    "moderate_exp": mpmath.exp,
    "moderate_expm1": mpmath.expm1,
    "log": mpmath.log,
    "log1p": mpmath.log1p,
    "sigmoid": lambda x: 1 / (1 + mpmath.exp(-x)),
}
formula = lanewise_from({name: getattr(elementary, name) for name in REFERENCES})


def evaluate(name, x):
    def apply(x, result):
        for i in range(0, len(x), lanes_of(x)):
            store_first(result, i, formula(name, load_first(x, i, len(x) - i, 0)), len(x) - i)

    signature = types.void(array_type(x.dtype, writable=False), array_type(x.dtype))
    result = np.full(len(x) + 1, 7, x.dtype)
    kernel(apply, signature, f"{name}_{x.dtype}")(x, result[:-1])
    assert result[-1] == 7
    return result[:-1]


def points(name, dtype):
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    low, high = np.log(float(info.smallest_subnormal)), np.log(float(info.max))
    sizes = np.exp(rng.uniform(low, high, 300))
    ordinary = rng.uniform(0, 3, 301)
    if name == "log":
        return np.r_[sizes, ordinary, 1 + 1e-5 * (ordinary - 1)]
    if name == "log1p":
        return np.r_[sizes, ordinary - 1, -sizes[sizes < 1]]
    both = np.r_[rng.uniform(low, high, 300), sizes[sizes < 9], ordinary, -ordinary]
    return both[abs(both) < -np.log(info.smallest_normal)] if "moderate" in name else both


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", REFERENCES)
def test_within_three_units_in_the_last_place(name, dtype):
    x = points(name, dtype).astype(dtype)
    with mpmath.workdps(40):
        truth = np.array([float(REFERENCES[name](mpmath.mpf(float(v)))) for v in x]).astype(dtype)
    np.testing.assert_array_max_ulp(evaluate(name, x), truth, 3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["exp", "log", "log1p"])
def test_special_values_match_numpy(name, dtype):
    x = np.array([0, -0.0, -1, -2e3, 1e30, np.inf, -np.inf, np.nan], dtype)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(evaluate(name, x), getattr(np, name)(x), rtol=1e-6)
