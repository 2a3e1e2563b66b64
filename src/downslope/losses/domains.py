"""The values that a loss accepts. Kernels detect a breach; the message is worked out afterwards."""

import math
from typing import Any, NamedTuple

import numpy as np

from downslope._checks import Array, InputError


class Domain(NamedTuple):
    description: str
    low: float = -math.inf
    high: float = math.inf
    infinite: bool = False

    def holds(self, x: Any) -> Any:
        """Element by element, for an array or a vector register. NaN is never inside."""
        if self.infinite:
            return x == x
        below = x < self.high if self.high == math.inf else x <= self.high
        return below & (x > self.low if self.low == -math.inf else x >= self.low)

    def require(self, values: Array, name: str, advice: str = "") -> None:
        if values.size == 0 or self.holds(np.array([values.min(), values.max()])).all():
            return
        index = np.unravel_index(np.argmin(self.holds(values)), values.shape)
        place = f" at {[int(i) for i in index]}" if index else ""
        if np.isnan(values[index]):
            raise InputError(f"{name} contains NaN{place}; remove or fill the missing values")
        found = "an infinite value" if np.isinf(values[index]) else str(values[index])
        if values[index] < 0 <= self.low:
            found = f"the negative value {values[index]}"
        raise InputError(f"{name} must be {self.description}, but has {found}{place}{advice}")


FINITE = Domain("finite")
LOGITS = Domain("numbers", infinite=True)
PROBABILITIES = Domain("between 0 and 1", 0.0, 1.0)
NON_NEGATIVE = Domain("finite and at least 0", 0.0)
