"""A small network that learns five quantiles of a model's errors, from the inputs and prediction.

Its outputs adjust the typical median and the typical gaps between the quantiles, which never cross.
"""

from dataclasses import dataclass

import numpy as np

from downslope._checks import Array
from downslope.descent.rules import Adam
from downslope.descent.schedules import OneCycle
from downslope.engine.kernels.reading import HIGH, LOW, OFFSET, SCALE, SOFTNESS
from downslope.evaluation.splitting.folds import Fold
from downslope.network import Network, train
from downslope.network.own_loss import OwnLoss
from downslope.network.rows import Features, Rows
from downslope.network.training.datasets import Dataset

LEVELS = np.array([0.025, 0.1, 0.5, 0.9, 0.975])
MEDIAN = 2  # its place among them

# How each quantile is made of the median and the four gaps between neighbours.
_SUMS = np.array(
    [[1, 1, 1, 1, 1], [-1, 0, 0, 0, 0], [-1, -1, 0, 0, 0], [0, 0, 0, 1, 1], [0, 0, 0, 0, 1]], float
)
_LEVEL_WEIGHTS = 1 / np.sqrt(LEVELS * (1 - LEVELS))  # so that each pulls equally hard
_LARGEST_LOG = 7.0  # of a gap, against the usual one

_MOST_NUMBERS = 500  # Wider inputs cost more than they tell about the spread.
_MOST_SLOTS = 2000  # the same, of sparse inputs
# The network is small and its run short, so that intervals add little to the time of a fit.
_HIDDEN = (32, 32)
_EPOCHS = 10
_STEPS_IN_AN_EPOCH = 24
_RATE = 0.02  # at the peak of its cycle, as for a table's networks
_DECAY = 0.1  # pulls each row's quantiles towards the typical ones
_PREDICTION_BINS = 8
_SAMPLED_ROWS = 2000  # enough to scale the inputs by


def typical_parts(errors: Array, actual: Array) -> Array:
    """Outputs × (the median error, and the gaps between the quantiles), over all rows."""
    quantiles = np.quantile(errors, LEVELS, axis=0).T
    least = np.maximum(1e-3 * np.ptp(quantiles, axis=1), 1e-12 * abs(actual).max(axis=0) + 1e-300)
    return np.column_stack((quantiles[:, MEDIAN], np.maximum(np.diff(quantiles), least[:, None])))


def spans(typical: Array) -> Array:
    """For each output, the usual distance between the outer quantiles."""
    spans: Array = typical[:, 1:].sum(axis=1)
    return spans


def _parts(outputs: Array, typical: Array) -> Array:
    """Rows × outputs × (the median, the gaps). Outputs of zero give `typical`."""
    outputs = outputs.reshape(len(outputs), *typical.shape)
    parts: Array = typical * np.exp(outputs.clip(-_LARGEST_LOG, _LARGEST_LOG))
    parts[..., 0] = typical[:, 0] + outputs[..., 0] * _median_unit(typical)
    return parts


def _median_unit(typical: Array) -> Array:
    unit: Array = (typical[:, 2] + typical[:, 3]) / 4
    return unit


def quantiles_of(outputs: Array, typical: Array) -> Array:
    """Rows × outputs × levels, from a network's outputs."""
    quantiles: Array = _parts(outputs, typical).reshape(-1, len(LEVELS)) @ _SUMS
    return quantiles.reshape(len(outputs), *typical.shape)


@dataclass(frozen=True, eq=False)
class _Pinball:
    typical: Array

    def __call__(self, outputs: Array, errors: Array) -> Array:
        misses = errors[..., None] - quantiles_of(outputs, self.typical)
        return np.asarray((misses * (LEVELS - (misses < 0)) * _LEVEL_WEIGHTS).sum(axis=(1, 2)))

    def gradient(self, outputs: Array, errors: Array) -> Array:
        parts = _parts(outputs, self.typical)
        flat = parts.reshape(-1, len(LEVELS))
        by_quantile = ((errors.reshape(-1, 1) < flat @ _SUMS) - LEVELS) * _LEVEL_WEIGHTS
        parts[..., 0] = _median_unit(self.typical)
        return np.asarray((by_quantile @ _SUMS.T) * flat).reshape(outputs.shape)


def network_inputs(rows: Rows, predicted: Array, typical: Array) -> Rows:
    predicted = predicted / spans(typical)
    numbers = rows.numbers[:, : 0 if rows.numbers.shape[1] > _MOST_NUMBERS else None]
    sparse = rows.sparse if rows.sparse_width <= _MOST_SLOTS else None
    return Rows(np.column_stack((numbers, predicted)).astype(np.float64, copy=False), sparse)


def _features(numbers: Array, n_outputs: int) -> Features:
    """Each column on a robust scale, and a soft step at each of some quantiles of a prediction."""
    sample = np.sort(numbers[:: 1 + len(numbers) // _SAMPLED_ROWS], axis=0)
    present = np.count_nonzero(~np.isnan(sample), axis=0)
    shares = np.linspace(0.02, 0.98, _PREDICTION_BINS + 1)[:, None]
    edges = np.nan_to_num(np.take_along_axis(sample, (shares * present).astype(int), axis=0))
    centres, ranges = edges[_PREDICTION_BINS // 2], edges[-1] - edges[0]
    picks = np.tile(np.arange(len(centres) - n_outputs, len(centres)), _PREDICTION_BINS)
    lows, widths = (part[:, -n_outputs:].ravel() for part in (edges[:-1], np.diff(edges, axis=0)))
    shaping = np.zeros((6, len(centres) + len(picks)))
    shaping[LOW], shaping[HIGH] = -1e6, 1e6
    columns, steps = np.split(shaping, [len(centres)], axis=1)
    columns[SOFTNESS], steps[SOFTNESS] = 0.5, 1
    np.divide(3, ranges, out=columns[SCALE], where=ranges > 1e-30)
    np.divide(2, widths, out=steps[SCALE], where=widths > 1e-30)
    steps[OFFSET] = lows + widths / 2 - centres[picks]
    return Features(centres, picks, shaping)


def trained_network(dataset: Dataset, fold: Fold, typical: Array, seed: int) -> Network:
    """`dataset` has the `network_inputs` and the errors. The fold's held rows stop the training."""
    units, features = spans(typical), _features(dataset.rows.numbers, len(typical))
    dataset, loss = dataset._replace(y=dataset.y / units), _Pinball(typical / units[:, None])
    rows, errors, weights = dataset.subset(fold.training)
    sizes = [rows.sparse_width + features.shaping.shape[1], *_HIDDEN, typical.size]
    network = Network(sizes, "silu", features=features, random_state=seed)
    network.weights[-1][:] = 0
    history = train(
        network,
        rows,
        errors,
        sample_weight=weights,
        loss=OwnLoss(loss, loss.gradient),
        optimizer=Adam(OneCycle(_RATE), weight_decay=_DECAY),
        batch_size=max(64, rows.used // _STEPS_IN_AN_EPOCH),
        epochs=_EPOCHS,
        validation=dataset.subset(fold.held),
        early_stopping=True,
        threads=1,
        random_state=seed,
    )
    if history.interruption:
        raise history.interruption
    if history.status == "diverged":
        network.values[:] = 0
    return network
