"""Score the same settings on other rows: on each in turn, or on groups that were not seen."""

import math
from typing import Any

import numpy as np

from downslope._checks import InputError
from downslope.cli.arguments import Train
from downslope.cli.examples import LabelledRows
from downslope.cli.terminal import Transcript, is_refusal, shows_progress
from downslope.cli.train.datasets import TrainingData
from downslope.cli.train.options import estimator_for
from downslope.data.notes import Notes
from downslope.data.targets import Target
from downslope.evaluation.scores.metrics import Scorecard
from downslope.evaluation.scores.wording import NAMES, formatted, summarised
from downslope.evaluation.splitting.folds import Fold
from downslope.evaluation.splitting.ties import SplitRule, folds_of

_UNSEEN_SHARE = 0.25  # Groups are fewer than rows, so it takes more of them for a steady score.
_FOLD_KINDS = {"time": "each later than its training rows", "group": "each of whole groups"}


def cross_validate(dataset: TrainingData, command: Train, transcript: Transcript) -> None:
    """The folds run through joblib, so `joblib.parallel_config` can send them to a cluster."""
    from joblib import Parallel, delayed
    from rich.console import Console
    from rich.progress import track

    estimator, count = estimator_for(command, dataset), command.cv or 0
    rows, rule, target = _own_rows(dataset), dataset.rule, dataset.target
    folds = folds_of(rows.y, bool(target.labels), rule.ties(rows.X, rows.y), command.seed)
    calls = [
        delayed(_scores)(estimator, rows, fold, rule, target, dataset.positive)
        for fold in folds.partition(count)
    ]
    results = Parallel(command.jobs, return_as="generator")(calls)
    if shows_progress():
        results = track(results, "Cross-validating", count, console=Console(stderr=True))
    scores = list(results)
    if refusals := [score for score in scores if isinstance(score, str)]:
        raise InputError(f"in cross-validation: {refusals[0]}")
    summary: dict[str, Any] = {"folds": count}
    parts = [_FOLD_KINDS[rule.kind]] if rule.kind in _FOLD_KINDS else []
    for name in scores[0]:
        values = [score[name] for score in scores if not math.isnan(score[name])]
        mean = float(np.mean(values)) if values else math.nan
        spread = float(np.std(values, ddof=1)) if len(values) > 1 else math.nan
        summary[name] = {"mean": mean, "std": spread}
        parts.append(f"{NAMES[name]} {formatted(name, mean)} ± {formatted(name, spread)}")
    transcript.say(f"{count} folds", "; ".join(parts), cross_validation=summary)


def score_unseen(dataset: TrainingData, command: Train, transcript: Transcript) -> None:
    """Train as before, but without some of the groups, and score on those."""
    rows, name, target = _own_rows(dataset), dataset.rule.also_unseen, dataset.target
    folds = folds_of(rows.y, bool(target.labels), SplitRule(group=name).ties(rows.X), command.seed)
    fold = folds.stretch(0, round(_UNSEEN_SHARE * len(rows.y)))
    estimator = estimator_for(command, dataset)
    scores = _scores(estimator, rows, fold, dataset.rule, target, dataset.positive)
    if isinstance(scores, str):
        transcript.note(f"there is no score for a new {name!r}: {scores}")
        return
    unseen = {"column": name, "rows": len(fold.held), "metrics": scores}
    transcript.record["split"]["unseen_groups"] = unseen
    advice = "" if command.group else " (--group trains for those)"
    transcript.say("Unseen", f"for a {name!r} that it has never seen: {summarised(scores)}{advice}")


def _own_rows(dataset: TrainingData) -> LabelledRows:
    """Rows from a separate test file play no part in any training."""
    return dataset.training if dataset.has_own_test else dataset.everything()


def _scores(
    template: Any,
    rows: LabelledRows,
    fold: Fold,
    rule: SplitRule,
    target: Target,
    positive: int | None,
) -> dict[str, float] | str:
    """The scores, or a refusal as text: from another process, it would look like a bug."""
    from sklearn.base import clone

    if not len(fold.held):
        return "every row of a fold is needed for training"
    training, test = rows.at(fold.training), rows.at(fold.held)
    try:
        with Notes().gathering():
            estimator = clone(template)
            estimator.fit(training.X, target.decode(training.y), **rule.fit_arguments(training.X))
            values = estimator.model_.predict_proba(test.X, estimator.threads)
    except Exception as error:
        if is_refusal(error):
            return str(error)
        raise
    return Scorecard(values, test.y, target.labels, positive).metrics
