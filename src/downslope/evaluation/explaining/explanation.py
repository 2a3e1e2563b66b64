"""What `explain` returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from downslope._checks import Array


@dataclass(frozen=True, eq=False)
class Explanation:
    """`baseline + values.sum(axis=1)` is `output`: a prediction, or the probability of `classes`.

    `values` has a row for each row and a column for each of `columns`, and is sparse if X was.
    With several outputs or labels, all three have one more axis, for those.
    """

    values: Any
    baseline: Array  # for each row, the mean output of the background rows
    columns: list[str]
    classes: Array | None = None  # the class that is explained in each row
    image_shape: tuple[int, ...] | None = None

    @property
    def output(self) -> Array:
        output: Array = self.baseline + self.values.sum(axis=1)
        return output

    @property
    def pictures(self) -> Array:
        """Rows × height × width: each pixel's contribution, over all its channels."""
        if self.image_shape is None:
            raise ValueError("these rows are not images; see `values`")
        pixels: Array = self.values.reshape(len(self.values), *self.image_shape[:2], -1).sum(axis=3)
        return pixels

    def strongest(self, count: int) -> tuple[Array, Array]:
        """The positions and contributions of each row's `count` weightiest columns, in order."""
        if self.values.ndim != 2:
            raise ValueError("this model has several outputs; explain it in Python")
        places, sizes = [], []
        step = max(1, (1 << 22) // len(self.columns))
        for start in range(0, len(self.baseline), step):
            block = self.values[start : start + step]
            block = block if isinstance(block, np.ndarray) else block.toarray()
            places.append(np.argsort(-abs(block), axis=1, kind="stable")[:, :count])
            sizes.append(np.take_along_axis(block, places[-1], axis=1))
        return np.concatenate(places), np.concatenate(sizes)
