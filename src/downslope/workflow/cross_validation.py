"""Score the same settings on other rows: on each in turn, or on groups that were not seen."""

import math
from typing import Any

import numpy as np

from downslope._checks import InputError
from downslope.data.notes import Notes
from downslope.data.targets import TargetValues
from downslope.evaluation.scores.metrics import Scorecard
from downslope.evaluation.scores.wording import NAMES, formatted, summarised
from downslope.evaluation.splitting.folds import Fold
from downslope.workflow.batches import Batch
from downslope.workflow.datasets import Dataset
from downslope.workflow.estimator import estimator_for
from downslope.workflow.options import Training
from downslope.workflow.scoring import Scored
from downslope.workflow.splitting import SplitRule, splitter_of
from downslope.workflow.transcript import Transcript

_UNSEEN_SHARE = 0.25  # Groups are fewer than rows, so it takes more of them for a steady score.


def cross_validate(
    dataset: Dataset, positive: int | None, options: Training, transcript: Transcript
) -> Scored:
    """Return the out-of-fold predictions. Joblib runs the folds, so they can go to a cluster."""
    from joblib import Parallel, delayed

    rows, rule, count = dataset.own_rows(), dataset.rule, options.cv or 0
    folds = splitter_of(rows, rule.keys(rows.X, rows.y.values), options.seed).partition(count)
    calls = [
        delayed(_scored_fold)(estimator_for(options, rows), rows, fold, rule, positive)
        for fold in folds
    ]
    try:
        results = Parallel(options.jobs, return_as="generator")(calls)
        cards = list(transcript.progress(results, "Cross-validating", count))
    except InputError as error:
        error.args = (f"in cross-validation: {error}",)
        raise
    summary: dict[str, Any] = {"folds": count}
    kind = "each later than its training rows" if rule.time else "each of whole groups"
    parts = [kind] if rule.time or rule.group else []
    for name in cards[0].metrics:
        values = [card.metrics[name] for card in cards if not math.isnan(card.metrics[name])]
        mean = float(np.mean(values)) if values else math.nan
        spread = float(np.std(values, ddof=1)) if len(values) > 1 else math.nan
        summary[name] = {"mean": mean, "std": spread}
        parts.append(f"{NAMES[name]} {formatted(name, mean)} ± {formatted(name, spread)}")
    transcript.say(f"{count} folds", "; ".join(parts), cross_validation=summary)
    held = np.concatenate([fold.held for fold in folds])
    y = TargetValues(rows.y.target, rows.y.values[held])
    return Scored(np.concatenate([card.values for card in cards]), y, rows.row_numbers[held])


def score_unseen(
    dataset: Dataset, positive: int | None, options: Training, transcript: Transcript
) -> None:
    """Train as before, but without some of the groups, and score on those."""
    rows, name = dataset.own_rows(), dataset.rule.also_unseen
    splitter = splitter_of(rows, SplitRule(group=name).keys(rows.X), options.seed)
    fold = splitter.stretch(0, round(_UNSEEN_SHARE * len(rows)))
    try:
        scores = _scored_fold(
            estimator_for(options, rows), rows, fold, dataset.rule, positive
        ).metrics
    except InputError as error:
        transcript.note(f"there is no score for a new {name!r}: {error}")
        return
    unseen = {"column": name, "rows": len(fold.held), "metrics": scores}
    transcript.figures["split"]["unseen_groups"] = unseen
    advice = "" if options.group else " (`group` trains for those)"
    transcript.say("Unseen", f"for a {name!r} that it has never seen: {summarised(scores)}{advice}")


def _scored_fold(
    estimator: Any, rows: Batch, fold: Fold, rule: SplitRule, positive: int | None
) -> Scorecard:
    if not len(fold.held):
        raise InputError("every row of a fold is needed for training")
    training, test = rows[fold.training], rows[fold.held]
    with Notes().gathering():  # This may be another process, which would show them.
        estimator.fit(training.X, training.y, **rule.fit_arguments(training.X))
        values = estimator.model_.predict_proba(test.X, estimator.threads)
    return Scorecard(values, test.y.values, test.y.target.labels, positive)
