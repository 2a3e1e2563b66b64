"""What `explain` returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from downslope._checks import Array, InputError

_CELLS_AT_ONCE = 1 << 22  # of a sparse explanation that is made dense
_REGIONS = (
    "top left",
    "top",
    "top right",
    "left",
    "centre",
    "right",
    "bottom left",
    "bottom",
    "bottom right",
)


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
            raise InputError("these rows are not images; see `values`")
        pixels: Array = self.values.reshape(len(self.values), *self.image_shape[:2], -1).sum(axis=3)
        return pixels

    def by_region(self) -> "Explanation":
        """For images: the contributions of nine regions, from "top left" to "bottom right"."""
        bands = np.array_split(self.pictures, 3, axis=1)
        sums = [part.sum(axis=(1, 2)) for band in bands for part in np.array_split(band, 3, axis=2)]
        return Explanation(np.column_stack(sums), self.baseline, list(_REGIONS), self.classes)

    def strongest(self, count: int) -> tuple[Array, Array]:
        """The positions and contributions of each row's `count` weightiest columns, in order."""
        places, sizes = [], []
        step = max(1, _CELLS_AT_ONCE // len(self.columns))
        for start in range(0, len(self.baseline), step):
            block = self.values[start : start + step]
            block = block if isinstance(block, np.ndarray) else block.toarray()
            places.append(np.argsort(-abs(block), axis=1, kind="stable")[:, :count])
            sizes.append(np.take_along_axis(block, places[-1], axis=1))
        return np.concatenate(places), np.concatenate(sizes)
