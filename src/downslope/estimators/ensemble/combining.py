"""What the held-out rows decide about the ensemble: its recipe, and its temperature."""

from collections.abc import Callable, Sequence

import numpy as np

from downslope.estimators.defaults.recipe import Recipe
from downslope.estimators.ensemble.folds import Splitter
from downslope.estimators.ensemble.members import MemberJob
from downslope.estimators.member import Member
from downslope.estimators.targets import TargetTransform
from downslope.network.training.validation import ValidationLoss


def best_recipe(
    trials: Sequence[Member],
    job_for: Callable[[Member], MemberJob],
    mixing: bool,
    threads: int | None,
) -> Recipe | None:
    """The recipe that scores best over the folds, each of which has a trial of every recipe.

    With `mixing`, their average competes too, and None means that it won.
    """
    recipes = list(dict.fromkeys(member.recipe for member in trials))
    totals = np.zeros(len(recipes) + mixing)
    for fold in dict.fromkeys(member.fold for member in trials):
        rivals = [member for member in trials if member.fold == fold]
        job = job_for(rivals[0])
        assert job.validation is not None
        if job.scorer:
            ensembles = [[member] for member in rivals] + [rivals] * mixing
            scores = [job.scorer(members) for members in ensembles]
        else:
            loss = ValidationLoss(job.member.network, job.validation, job.loss, threads)
            logits = [member.network.logits(job.validation.rows, threads) for member in rivals]
            scores = [-loss.of_logits(z) for z in logits + [np.mean(logits, axis=0)] * mixing]
        totals += np.where(np.isnan(scores), -np.inf, scores)
    return [*recipes, None][int(totals.argmax())]


def calibrated(
    targets: TargetTransform, members: Sequence[Member], split: Splitter, threads: int | None
) -> TargetTransform:
    """`targets`, with the temperature that suits each member's own held-out rows."""
    held = []
    for member in members:
        if validation := split(member.fold).validation:
            y, weights = validation.used_y, validation.used_weights
            logits = member.network.logits(validation.rows, threads)
            held.append((logits, y, np.ones(len(y)) if weights is None else weights))
    return targets.calibrated(*map(np.concatenate, zip(*held, strict=True))) if held else targets
