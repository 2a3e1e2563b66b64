"""The loss of some rows of a batch, and its gradient in the network's last layer."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numba import types

from downslope._checks import Array
from downslope._compiled.lanes import where
from downslope._compiled.policy import array_type, call, kernel
from downslope._compiled.tracing import lanewise
from downslope._compiled.vectors import lanes_of, load_first, store_first


class Scorer(NamedTuple):
    """A built-in loss with its targets. An empty array stands for one that is not given."""

    targets: Array  # these three have all rows; weights have a mean of 1
    labels: Array
    weights: Array
    batch_targets: Array  # from here on, one row for each in the batch
    batch_labels: Array
    batch_weights: Array
    class_weights: Array
    logits: Array
    probabilities: Array  # only if a link stands between the logits and the loss
    deltas: Array
    settings: Array
    link_settings: Array
    divisor: float = 1.0  # what a row's loss is divided by: 1, or its number of elements
    loss: int = 0  # addresses of kernels
    link: int = 0
    chain: int = 0
    link_is_softmax: bool = False


def scorer_type(dtype: Any) -> Any:
    matrix, labels, reals = array_type(dtype, 2), array_type(np.int64), array_type(np.float64)
    given = [kind.copy(readonly=True) for kind in (matrix, labels, reals)]
    batch = matrix, labels, reals, given[0], matrix, matrix, matrix
    rest = reals, reals, types.float64, types.int64, types.int64, types.int64, types.boolean
    return types.NamedTuple([*given, *batch, *rest], Scorer)


# Gradients this faint change nothing, and their products would be subnormal.
_flushed = lanewise(lambda x: where(abs(x) < float(x.info.smallest_normal) ** 0.75, 0.0, x))


@functools.cache
def score_kernel(dtype: np.dtype[Any]) -> Any:
    """Scores rows `first` to `stop` of `batch`, into `losses` and the last layer's deltas."""

    def score(scorer: Scorer, batch: Array, first: int, stop: int, losses: Array) -> float:
        columns, lanes = scorer.logits.shape[1], lanes_of(losses)
        for i in range(first, stop):
            if len(scorer.labels):
                scorer.batch_labels[i] = scorer.labels[batch[i]]
            if len(scorer.weights):
                scorer.batch_weights[i] = scorer.weights[batch[i]]
            for column in range(0, columns if len(scorer.targets) else 0, lanes):
                t = load_first(scorer.targets, (batch[i], column), columns - column, 0)
                store_first(scorer.batch_targets, (i, column), t, columns - column)

        predicted, deltas, none = (
            scorer.logits[first:stop],
            scorer.deltas[first:stop],
            losses[:0, :0],
        )
        labels, weights = scorer.batch_labels[first:stop], scorer.batch_weights[first:stop]
        if scorer.link:
            logits, predicted = predicted, scorer.probabilities[first:stop]
            plain = scorer.link_settings
            call(
                scorer.link,
                (logits, none, labels, weights[:0], none, none, plain, 1.0, none, predicted),
            )
        target, factors = scorer.batch_targets[first:stop], scorer.class_weights[first:stop]
        settings, scale, out = (
            scorer.settings,
            1 / (len(batch) * scorer.divisor),
            losses[first:stop],
        )
        call(
            scorer.loss,
            (predicted, target, labels, weights, factors, none, settings, scale, out, deltas),
        )
        if scorer.link:
            call(scorer.chain, (predicted, deltas, scorer.link_is_softmax))
        for i in range(stop - first):
            for column in range(0, columns, lanes):
                delta = load_first(deltas, (i, column), columns - column, 0)
                store_first(deltas, (i, column), _flushed(delta), columns - column)
        return 0.0

    arguments = scorer_type(dtype), array_type(np.int64), types.int64, types.int64
    return kernel(score, types.float64(*arguments, array_type(dtype, 2)), str(dtype))
