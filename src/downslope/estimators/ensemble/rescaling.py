"""Let the scaling follow later rows, where the first call to `partial_fit` could not settle it."""

from dataclasses import replace

import numpy as np

from downslope._checks import Array
from downslope.data.encoding import Indicators
from downslope.estimators.defaults import scaling
from downslope.estimators.ensemble.setup import Examples
from downslope.estimators.member import Member
from downslope.estimators.model import Model
from downslope.estimators.running import Moments, RunningStatistics
from downslope.estimators.settings import EstimatorSettings

_ROWS_FOR_QUARTILES = 50  # Fewer give a column's spread too roughly to keep.
_ROWS_TO_SETTLE = 2000  # By then a spread is known to within a few per cent.
_DRIFT = 0.1  # of a spread: a smaller change is not worth disturbing the networks for


def begin_following(model: Model, examples: Examples) -> None:
    """Note what the first rows were too few, or too alike, to give a scale."""
    (numbers, sparse, _), y, *_ = examples.within(model.target.extremes)
    few = len(y) < _ROWS_FOR_QUARTILES
    if len(y) >= _ROWS_TO_SETTLE:
        return
    seen, features = model.running, model.members[0].network.features
    if features is not None and not scaling.is_shared(features):
        moments = Moments.empty(numbers.shape[1]).with_rows(numbers)
        columns = np.flatnonzero(few | (moments.deviation == 0))
        if len(columns):
            followed = Moments(*(part[columns] for part in moments))
            seen = replace(seen, columns=columns, column_moments=followed)
    if model.target.kind == "regression" and model.outputs.link is None:
        moments = Moments.empty(model.n_outputs).with_rows(y.reshape(len(y), -1))
        if few or not moments.deviation.all():
            seen = replace(seen, target_moments=moments)
    if model.sparse_scale is not None and sparse:
        seen = replace(seen, sparse_maxima=scaling.sparse_maxima(Indicators(*sparse)))
    model.running = seen


def follow_rows(model: Model, examples: Examples, settings: EstimatorSettings) -> None:
    """Bring the unsettled scaling up to date with these rows, before training on them."""
    seen = model.running
    if not (seen.column_moments or seen.target_moments) and seen.sparse_maxima is None:
        return
    if seen.rows >= _ROWS_TO_SETTLE:
        model.running = replace(
            seen, columns=None, column_moments=None, target_moments=None, sparse_maxima=None
        )
        return
    (numbers, sparse, _), y, *_ = examples.within(model.target.extremes)
    if seen.column_moments and seen.columns is not None:
        moments = seen.column_moments.with_rows(numbers[:, seen.columns])
        seen = replace(seen, column_moments=moments)
        model.members = [_rescaled(member, seen, moments) for member in model.members]
    if seen.target_moments:
        moments = seen.target_moments.with_rows(y.reshape(len(y), -1))
        seen = replace(seen, target_moments=moments)
        transform = model.outputs.standardizing(moments.mean, moments.deviation, settings.loss)
        if _has_drifted(
            model.outputs.offset, model.outputs.scale, transform.offset, transform.scale
        ):
            model.outputs = transform
    if seen.sparse_maxima is not None and sparse:
        maxima = np.maximum(seen.sparse_maxima, scaling.sparse_maxima(Indicators(*sparse)))
        seen, model.sparse_scale = replace(seen, sparse_maxima=maxima), scaling.sparse_scale(maxima)
    model.running = seen


def _rescaled(member: Member, seen: RunningStatistics, moments: Moments) -> Member:
    features, columns = member.network.features, seen.columns
    assert features is not None
    assert columns is not None
    old = scaling.centres_and_spreads(features, columns)
    centres = np.where(moments.counts > 0, moments.mean, old[0])
    spreads = np.where(moments.deviation > 0, scaling.QUARTILE_RANGE * moments.deviation, old[1])
    if not _has_drifted(*old, centres, spreads):
        return member
    network = member.network.copy()
    network.features = scaling.rescaled(features, columns, centres, spreads)
    return replace(member, network=network)


def _has_drifted(centres: Array, spreads: Array, new_centres: Array, new_spreads: Array) -> bool:
    change = np.maximum(abs(new_centres - centres), abs(new_spreads - spreads))
    return bool((change > _DRIFT * new_spreads).any())
