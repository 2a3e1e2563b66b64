"""What the held-out rows decide about the ensemble: its recipes, and its temperature."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from downslope._checks import Array
from downslope.estimators.defaults.recipe import Recipe
from downslope.estimators.ensemble.folds import Splitter
from downslope.estimators.ensemble.members import MemberJob
from downslope.estimators.member import Member
from downslope.estimators.targets import TargetTransform
from downslope.network.training.validation import ValidationLoss

_EARLY, _FEWEST_EPOCHS_TO_SHORTEN = 0.4, 15  # a share of the epochs; epochs


def _by_fold(members: Sequence[Member]) -> list[list[Member]]:
    folds = dict.fromkeys(member.fold for member in members)
    return [[member for member in members if member.fold == fold] for fold in folds]


def _mix_scorer(
    rivals: Sequence[Member], job: MemberJob, threads: int | None
) -> Callable[[Counter[Recipe]], float]:
    """Scores an average that has so many copies of each rival, on the rows that all hold out."""
    assert job.validation is not None
    if scorer := job.scorer:
        return lambda mix: scorer([m for m in rivals for _ in range(mix[m.recipe])])
    loss = ValidationLoss(job.member.network, job.validation, job.loss, threads)
    logits = np.array([member.network.logits(job.validation.rows, threads) for member in rivals])

    def score(mix: Counter[Recipe]) -> float:
        shares = np.array([mix[member.recipe] / mix.total() for member in rivals], logits.dtype)
        return -loss.of_logits(np.einsum("m,m...->...", shares, logits))

    return score


def best_mix(
    trials: Sequence[Member],
    job_for: Callable[[Member], MemberJob],
    networks: int,
    threads: int | None,
) -> Counter[Recipe]:
    """How many of the `networks` each recipe should get. Each fold has a trial of every recipe.

    Recipes that clearly harm the average are dropped. The others share the places evenly, and
    those that help it most get the odd ones. Free choice, as in ensemble selection (Caruana and
    others, 2004), follows the noise of so few held-out rows and loses the variety.
    """
    scorers, rows = [], 0
    for rivals in _by_fold(trials):
        job = job_for(rivals[0])
        assert job.validation is not None
        scorers.append(_mix_scorer(rivals, job, threads))
        rows += job.validation.rows.used

    def score(mix: Counter[Recipe]) -> float:
        total = sum(scorer(mix) for scorer in scorers)
        return -np.inf if np.isnan(total) else total

    mix = Counter(member.recipe for member in trials)
    while len(mix) > 1:
        # On a tie the later recipe goes, since the plan has the most useful first.
        fewer = max((mix - Counter({recipe: mix[recipe]}) for recipe in reversed(mix)), key=score)
        before = score(mix)
        # Chance moves a score by about 1 / √rows of itself, and one recipe has its share in that.
        chance = abs(before) / (len(mix) * rows**0.5)
        if mix.total() <= networks and score(fewer) <= before + chance:
            break
        mix = fewer
    while mix.total() < networks:
        rarest = [recipe for recipe in mix if mix[recipe] == min(mix.values())]
        mix = max((mix + Counter([recipe]) for recipe in rarest), key=score)
    return mix


def recipes_too_long(trials: Sequence[Member]) -> set[Recipe]:
    """Those whose every trial was at its best early on, and only overfitted after that."""
    in_time = {
        member.recipe
        for member in trials
        if member.best_epoch > _EARLY * member.recipe.max_iter
        or member.recipe.max_iter < _FEWEST_EPOCHS_TO_SHORTEN
    }
    return {member.recipe for member in trials} - in_time


def calibrated(
    targets: TargetTransform, members: Sequence[Member], split: Splitter, threads: int | None
) -> TargetTransform:
    """`targets`, with the temperature that suits the members on the rows that they held out."""
    held: list[tuple[Array, Array, Array]] = []
    for group in _by_fold(members):
        if validation := split(group[0].fold).validation:
            y, weights = validation.used_y, validation.used_weights
            logits = np.mean([m.network.logits(validation.rows, threads) for m in group], axis=0)
            held.append((logits, y, np.ones(len(y)) if weights is None else weights))
    return targets.calibrated(*map(np.concatenate, zip(*held, strict=True))) if held else targets
