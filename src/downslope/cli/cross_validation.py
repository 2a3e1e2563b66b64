"""Score the same settings on every row in turn."""

from typing import Any

import numpy as np

from downslope._checks import Array
from downslope.cli.arguments import Train
from downslope.cli.examples import Examples
from downslope.cli.models import predicted_values
from downslope.cli.problems import Problem, declared
from downslope.cli.splits import fold_numbers
from downslope.cli.terminal import Account, shows_progress
from downslope.report.scores import NAMES, formatted, metrics


def cross_validate(estimator: Any, problem: Problem, command: Train, account: Account) -> None:
    """The folds run through joblib, so `joblib.parallel_config` can send them to a cluster."""
    from joblib import Parallel, delayed
    from rich.console import Console
    from rich.progress import track

    folds, by_class = command.cv or 0, bool(problem.target.labels)
    # Rows from a separate test file play no part in any training.
    rows = problem.training if problem.has_own_test else problem.everything()
    numbers = fold_numbers(rows.y, by_class, folds, command.seed)
    calls = (delayed(_fold)(estimator, rows, numbers == fold, by_class) for fold in range(folds))
    results = Parallel(command.jobs, return_as="generator")(calls)
    if shows_progress():
        results = track(results, "Cross-validating", folds, console=Console(stderr=True))
    scores = list(results)
    summary: dict[str, Any] = {"folds": folds}
    parts = []
    for name in scores[0]:
        values = np.array([score[name] for score in scores])
        mean, spread = float(values.mean()), float(values.std(ddof=1))
        summary[name] = {"mean": mean, "std": spread}
        parts.append(f"{NAMES[name]} {formatted(name, mean)} ± {formatted(name, spread)}")
    account.say(f"{folds} folds", "; ".join(parts), cross_validation=summary)


def _fold(template: Any, rows: Examples, held: Array, by_class: bool) -> dict[str, float]:
    from sklearn.base import clone

    training, test = rows.take(~held), rows.take(held)
    estimator = clone(template).fit(declared(training.X), training.y)
    return metrics(predicted_values(estimator.model_, test.X, estimator.threads), test.y, by_class)
