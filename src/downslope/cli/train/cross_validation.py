"""Score the same settings on every row in turn."""

from typing import Any

import numpy as np

from downslope._checks import Array
from downslope.cli.arguments import Train
from downslope.cli.examples import LabelledRows
from downslope.cli.terminal import Transcript, is_refusal, shows_progress
from downslope.cli.train.datasets import TrainingData
from downslope.cli.train.splits import fold_numbers
from downslope.data.notes import Notes
from downslope.data.targets import Target
from downslope.report.scores import NAMES, formatted, metrics


def cross_validate(
    estimator: Any, dataset: TrainingData, command: Train, transcript: Transcript
) -> None:
    """The folds run through joblib, so `joblib.parallel_config` can send them to a cluster."""
    from joblib import Parallel, delayed
    from rich.console import Console
    from rich.progress import track

    folds, by_class = command.cv or 0, bool(dataset.target.labels)
    # Rows from a separate test file play no part in any training.
    rows = dataset.training if dataset.has_own_test else dataset.everything()
    numbers = fold_numbers(rows.y, by_class, folds, command.seed)
    calls = (
        delayed(_fold)(estimator, rows, numbers == fold, dataset.target) for fold in range(folds)
    )
    results = Parallel(command.jobs, return_as="generator")(calls)
    if shows_progress():
        results = track(results, "Cross-validating", folds, console=Console(stderr=True))
    scores = list(results)
    if refusals := [score for score in scores if isinstance(score, str)]:
        raise ValueError(f"in cross-validation: {refusals[0]}")
    summary: dict[str, Any] = {"folds": folds}
    parts = []
    for name in scores[0]:
        values = np.array([score[name] for score in scores])
        mean, spread = float(values.mean()), float(values.std(ddof=1))
        summary[name] = {"mean": mean, "std": spread}
        parts.append(f"{NAMES[name]} {formatted(name, mean)} ± {formatted(name, spread)}")
    transcript.say(f"{folds} folds", "; ".join(parts), cross_validation=summary)


def _fold(template: Any, rows: LabelledRows, held: Array, target: Target) -> dict[str, float] | str:
    """The scores, or a refusal as text: from another process, it would look like a bug."""
    from sklearn.base import clone

    training, test = rows.take(~held), rows.take(held)
    try:
        with Notes().gathering():
            estimator = clone(template).fit(training.X, target.decode(training.y))
            values = estimator.model_.predict_proba(test.X, estimator.threads)
    except Exception as error:
        if is_refusal(error):
            return str(error)
        raise
    return metrics(values, test.y, bool(target.labels))
