"""The scaling and binning that a network applies to its dense columns as it reads them."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from downslope._checks import Array, InputError
from downslope._compiled.prefetch import CACHE_LINE
from downslope.engine.kernels.reading import SOFTNESS, clipped, softened


@dataclass(frozen=True, eq=False)
class Features:
    """Inputs computed from the dense columns as each row is read, so that the data is not copied.

    The inputs are the columns less their `centres`, and then those numbered in `picks` again. Each
    becomes u = clip((x − offset) · scale, low, high), then u / √(1 + (softness · u)²); a NaN
    becomes `fill`. `shaping` has those six rows, in that order. This covers robust scaling, flags
    for gaps and piecewise-linear embeddings.
    """

    centres: Array
    picks: Array
    shaping: Array

    def __post_init__(self) -> None:
        columns = len(self.centres)
        if (
            self.shaping.shape != (6, columns + len(self.picks))
            or not ((self.picks >= 0) & (self.picks < columns)).all()
        ):
            raise InputError("the parts of these features do not fit together")

    @functools.cached_property
    def _by_dtype(self) -> dict[np.dtype[Any], dict[str, Array]]:
        return {}

    def for_engine(self, dtype: np.dtype[Any]) -> dict[str, Array]:
        if dtype not in self._by_dtype:
            padded = np.pad(self.shaping, ((0, 0), (0, CACHE_LINE // dtype.itemsize)))
            self._by_dtype[dtype] = {
                "centres": np.array(self.centres, np.float64),
                "picks": np.array(self.picks, np.int64),
                "shaping": padded.astype(dtype, order="C"),
            }
        return self._by_dtype[dtype]

    def apply(self, numbers: Array, dtype: np.dtype[Any]) -> Array:
        """The inputs for some rows of dense columns, in plain NumPy."""
        x = (numbers - self.centres).astype(dtype)
        x = np.concatenate([x, x[:, self.picks]], axis=1) if len(self.picks) else x
        shaping = self.for_engine(dtype)["shaping"][:, : x.shape[1]]
        inputs: Array = softened(clipped(x, shaping), shaping[SOFTNESS])
        return inputs
