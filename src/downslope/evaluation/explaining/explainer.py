"""Explain a model's outputs in terms of the columns that the user gave."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from downslope._checks import Array, InputError
from downslope.data.encoding import Encoder
from downslope.evaluation.encoded import ColumnOwners
from downslope.evaluation.explaining import background, shapley
from downslope.evaluation.explaining.explanation import Explanation
from downslope.evaluation.explaining.terms import TermModel
from downslope.network import Network
from downslope.network.rows import Rows

_MOST_GIVEN = 128  # of the user's background rows; each costs a walk, so more are summarised
_CELLS_FOR_TERMS = 150  # rows × columns; fewer do not repay building a `TermModel`
_MOST_COLUMNS = 4096  # dense ones; each background row keeps a term for each in memory


@dataclass(frozen=True, eq=False)
class Explainer:
    encoder: Encoder
    predict: Callable[[Rows], Array]  # probabilities, or numbers
    image_shape: tuple[int, ...] | None
    networks: Sequence[Network]
    shares: Sequence[float]  # of each in the mean
    link: Callable[[Array], Array]  # from the mean of their outputs to what `predict` gives
    threads: int | None

    def background(self, rows: Rows) -> Rows | None:
        """A sparse matrix needs none: its rows are explained against zeros."""
        if self.encoder.layout == "sparse" or self._is_too_wide(rows):
            return None
        sample = background.sampled(rows)
        if self.image_shape:
            return background.mean_pictures(sample, self.predict)
        return background.typical_rows(sample, self._owners(rows), self.predict)

    def given_background(self, rows: Rows) -> Rows | None:
        """The user's rows serve as they are, if they are few enough."""
        if self.encoder.layout == "sparse":
            raise InputError(
                "a sparse matrix is explained against zeros, so it takes no background"
            )
        return rows if rows.used <= _MOST_GIVEN and not self.image_shape else self.background(rows)

    def explain(
        self,
        rows: Rows,
        against: Rows | None,
        chosen: Array | None,
        grids: Iterable[Array] | None = None,
    ) -> Explanation:
        """`chosen` is the output to explain in each row. Without it, all are.

        If the rows are features of images, `grids` has each one's features by place.
        """
        outputs = shapley.Outputs(self.predict, chosen)
        owners = self._owners(rows)
        names = list(self.encoder.inputs) or [
            f"x{index}" for index in range(self.encoder.n_features)
        ]
        if self.encoder.layout == "sparse":
            return _sparse_explanation(shapley.of_entries(outputs, rows), rows, names)
        if self._is_too_wide(rows):
            raise InputError(f"explain takes at most {_MOST_COLUMNS:,} columns, unless X is sparse")
        if against is None:
            raise InputError(
                "this model keeps no background rows, since it comes from partial_fit or from an"
                " earlier release; fit it again, or give explain some typical rows as background="
            )
        if self.image_shape and grids is not None:
            baseline, values = shapley.of_places(outputs, rows, grids, against, self.image_shape)
        elif self.image_shape:
            baseline, values = shapley.of_pixels(outputs, rows, against, self.image_shape)
        else:
            if rows.used * owners.count >= _CELLS_FOR_TERMS:
                terms = TermModel.of(self.networks, self.shares, owners, self.link, self.threads)
                outputs = outputs._replace(terms=terms)
            baseline, values = shapley.of_columns(outputs, rows, against, owners)
        if values.shape[2] == 1:
            baseline, values = baseline[:, 0], values[:, :, 0]
        return Explanation(values, baseline, names, image_shape=self.image_shape)

    def _is_too_wide(self, rows: Rows) -> bool:
        return not self.image_shape and rows.numbers.shape[1] > _MOST_COLUMNS

    def _owners(self, rows: Rows) -> ColumnOwners:
        is_table = self.encoder.layout == "table" and not self.image_shape
        return ColumnOwners.of_table(self.encoder) if is_table else ColumnOwners.of_matrix(rows)


def _sparse_explanation(found: shapley.Contributions, rows: Rows, names: list[str]) -> Explanation:
    from scipy.sparse import csr_array

    assert rows.sparse is not None
    if found.values.shape[2] > 1:
        raise InputError("with a sparse X, explain one output at a time; name it with output=")
    starts, columns, _, width = rows.sparse
    entries = found.values[0, :, 0], columns.copy(), starts.copy()
    return Explanation(csr_array(entries, shape=(rows.used, width)), found.baseline[:, 0], names)
