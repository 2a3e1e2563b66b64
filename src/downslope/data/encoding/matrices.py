"""Arrays and sparse matrices on their way into the encoder, and the matrices that it returns."""

from typing import Any, NamedTuple

import numpy as np

from downslope._checks import Array, InputError, sparse_parts


class Indicators(NamedTuple):
    """Sparse rows in CSR form, with sorted indices below `width`."""

    indptr: Array
    indices: Array
    values: Array
    width: int


class Encoded(NamedTuple):
    """Unscaled numbers with NaN in the gaps, and the one-hot or sparse columns if there are any."""

    numbers: Array
    indicators: Indicators | None


def is_sparse(X: Any) -> bool:
    return hasattr(type(X), "tocsr")


def as_matrix(X: Any) -> Any:
    """Return `X` as a sparse matrix or a 2-D array."""
    if not is_sparse(X):
        X = _array(X)
    if X.ndim != 2:
        raise InputError(
            f"X must be 2-D, with one row for each example, but has shape {X.shape}. Reshape your"
            " data with X.reshape(len(X), -1), or with X.reshape(1, -1) if it is a single example"
        )
    if X.dtype.kind == "c":
        raise InputError("Complex data not supported: X must hold real numbers")
    return X


def one_hot(slots: Array, width: int) -> Indicators:
    """Return rows with a 1 in their slot. A slot of -1 is none."""
    filled = slots >= 0
    indices, indptr = slots[filled], np.concatenate(([0], filled.cumsum()), dtype=np.int64)
    return Indicators(indptr, indices, np.ones(len(indices), np.float32), width)


def padded(sparse: Indicators) -> tuple[Array, Array]:
    """Return the columns and the values of each row's entries, with zeros after its last."""
    lengths = np.diff(sparse.indptr)
    present = np.arange(lengths.max(initial=1)) < lengths[:, None]
    columns, values = np.zeros(present.shape, np.int32), np.zeros(present.shape, np.float32)
    columns[present], values[present] = sparse.indices, sparse.values
    return columns, values


def take_rows(sparse: Indicators, rows: Array) -> Indicators:
    """Return some rows, in the given order."""
    starts = sparse.indptr[rows]
    lengths = sparse.indptr[rows + 1] - starts
    entries = _stretches(starts, lengths)
    indptr = np.concatenate(([0], lengths.cumsum()), dtype=np.int64)
    return Indicators(indptr, sparse.indices[entries], sparse.values[entries], sparse.width)


def joined(blocks: list[Indicators]) -> Indicators:
    """Return the blocks side by side. SciPy would do, but takes long to import."""
    indptr = np.sum([block.indptr for block in blocks], axis=0)
    indices, values = np.empty(indptr[-1], np.int32), np.empty(indptr[-1], np.float32)
    starts, width = indptr[:-1], 0
    for block in blocks:
        lengths = np.diff(block.indptr)
        entries = _stretches(starts, lengths)
        indices[entries], values[entries] = block.indices + width, block.values
        starts, width = starts + lengths, width + block.width
    return Indicators(indptr, indices, values, width)


def _stretches(starts: Array, lengths: Array) -> Array:
    """The ranges with these starts and lengths, one after another."""
    numbers: Array = np.repeat(starts - (lengths.cumsum() - lengths), lengths)
    numbers += np.arange(len(numbers))
    return numbers


def as_indicators(matrix: Any) -> Encoded:
    """Return a sparse or dense matrix as sparse columns alone."""
    if not is_sparse(matrix):
        from scipy.sparse import csr_array

        matrix = csr_array(matrix)
    no_numbers = np.empty((matrix.shape[0], 0), np.float32)
    return Encoded(no_numbers, Indicators(*sparse_parts(matrix, "X", np.float32)))


def _array(X: Any) -> Array:
    if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
        numeric = X.dtype.kind in "biuf"
        return np.where(X.mask, np.nan, X.data if numeric else X.data.astype(object))
    if isinstance(X, np.memmap):
        return X
    try:
        array = np.asarray(X)
    except ValueError:
        raise InputError("the rows of X must all have the same length") from None
    if array.dtype.kind in "SU" and isinstance(X, list | tuple):
        return np.array(X, dtype=object)  # NumPy has turned the numbers among the text into text.
    return array
