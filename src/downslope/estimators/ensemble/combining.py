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

# A recipe is dropped only if the others score better by this share without it. A smaller gain is
# mostly chance, and the variety is worth more.
_CLEAR_GAIN = 0.01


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

    Recipes that harm the average are dropped. The places that are left then go one by one to the
    recipe that helps it most, as in ensemble selection (Caruana and others, 2004).
    """
    scorers = [_mix_scorer(rivals, job_for(rivals[0]), threads) for rivals in _by_fold(trials)]

    def score(mix: Counter[Recipe]) -> float:
        total = sum(scorer(mix) for scorer in scorers)
        return -np.inf if np.isnan(total) else total

    mix = Counter(member.recipe for member in trials)
    while len(mix) > 1:
        # On a tie the later recipe goes, since the plan has the most useful first.
        fewer = max((mix - Counter({recipe: mix[recipe]}) for recipe in reversed(mix)), key=score)
        before = score(mix)
        if mix.total() <= networks and score(fewer) <= before + _CLEAR_GAIN * abs(before):
            break
        mix = fewer
    while mix.total() < networks:
        mix = max(
            (mix + Counter([recipe]) for recipe in sorted(mix, key=mix.__getitem__)), key=score
        )
    return mix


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
