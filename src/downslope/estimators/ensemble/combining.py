"""What the held-out rows decide about the ensemble: its epochs, its weights and its temperature."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from downslope._checks import Array
from downslope.estimators.defaults.recipe import Recipe
from downslope.estimators.ensemble.folds import Folds
from downslope.estimators.ensemble.jobs import MemberJob
from downslope.estimators.member import Member
from downslope.estimators.model import Model
from downslope.estimators.outputs import OutputTransform
from downslope.estimators.settings import EstimatorSettings
from downslope.network.training.validation import ValidationLoss

_EARLY = 0.4  # A network that was best within this share of its epochs then only overfitted.
_FEWEST_EPOCHS_TO_SHORTEN = 15  # A third of fewer is too short for a cycle of the rate.
_PICKS_FOR_EACH_RECIPE = 5  # So the least share is a sixth of an even one.
_ROWS_FOR_EVEN_SHARES = 100  # The pull towards even shares counts as about so many held-out rows.

# From the recipes' shares in an average to its loss on each held-out row.
Losses: TypeAlias = Callable[[Array], Array]


class TrialResults(NamedTuple):
    """What the trials showed."""

    shares: dict[Recipe, float]  # of the average
    keeps_last: bool  # whether each network keeps its last epoch, and not its best
    too_long: set[Recipe]  # at their best early on, and only overfitted after that

    def adapted(self, recipe: Recipe) -> Recipe:
        """The recipe for a further network."""
        if self.keeps_last:
            return recipe.loosened()
        return recipe.shortened() if recipe in self.too_long else recipe

    def places(self, taken: Counter[Recipe], networks: int) -> Counter[Recipe]:
        """How many networks each recipe gets, in step with its share, by Sainte-Laguë's method."""
        places = Counter(self.shares.keys()) | taken
        while places.total() < networks:
            places[max(places, key=lambda r: self.shares[r] / (places[r] + 0.5))] += 1
        return places


def compare_trials(
    trials: Sequence[Member],
    networks: int,
    job_for: Callable[[Member], MemberJob],
    model: Model,
    settings: EstimatorSettings,
) -> TrialResults:
    """`trials` has every recipe on each of its folds, and the model is to have `networks`."""
    jobs = [job_for(group[0]) for group in _by_fold(trials)]

    def losses_of(members: Sequence[Member]) -> Losses:
        groups = zip(_by_fold(members), jobs, strict=True)
        folds = [_losses(group, job, model, settings) for group, job in groups]
        return lambda shares: np.concatenate([losses(shares) for losses in folds])

    recipes = list(dict.fromkeys(trial.recipe for trial in trials))
    best = losses_of(trials)
    too_long = set() if "max_iter" in settings.choices else _too_long(trials)
    if networks == 1:
        alone = [_mean(best(shares)) for shares in np.eye(len(recipes))]
        return TrialResults({recipes[int(np.argmin(alone))]: 1.0}, False, too_long)
    last = losses_of([trial.at_last_epoch() for trial in trials])
    even = np.full(len(recipes), 1 / len(recipes))
    keeps_last = _keeps_last(trials, harm=last(even) - best(even))
    rows = sum(job.validation.rows.used for job in jobs if job.validation)
    shares = _shares(last if keeps_last else best, len(recipes), rows)
    by_recipe = dict(zip(recipes, shares.tolist(), strict=True))
    return TrialResults(by_recipe, keeps_last, set() if keeps_last else too_long)


def _by_fold(members: Sequence[Member]) -> list[list[Member]]:
    folds = dict.fromkeys(member.fold for member in members)
    return [[member for member in members if member.fold == fold] for fold in folds]


def _losses(
    rivals: Sequence[Member], job: MemberJob, model: Model, settings: EstimatorSettings
) -> Losses:
    """On the rows that all these rivals hold out. A scorer gives one loss for all the rows."""
    assert job.validation is not None
    if scorer := job.scorer:
        return lambda shares: np.array(
            [-scorer([replace(m, weight=w) for m, w in zip(rivals, shares, strict=True)])]
        )
    validation, threads = job.validation, settings.parameters["threads"]
    logits = np.array([member.network.logits(validation.rows, threads) for member in rivals])
    loss = job.loss
    if settings.parameters.get("calibrate"):  # Then neither smoothing nor overconfidence will last.
        held = logits.mean(axis=0), validation.used_y, validation.used_weights
        logits *= model.outputs.calibrated(*held).scale[0]
        loss = model.outputs.training_loss(settings.loss, smoothing=0.0)
    by_row = ValidationLoss(job.member.network, validation, loss, threads).of_logits
    return lambda shares: by_row(np.einsum("m,m...->...", shares.astype(logits.dtype), logits))


def _keeps_last(trials: Sequence[Member], harm: Array) -> bool:
    """`harm` is each row's loss under the average of the last epochs, less that of the best ones.

    What one network overfits, the others mostly do not, so an average can go on gaining after each
    of its networks was best. Where the harm is within a standard error of zero, the trials' own
    curves decide: if they were best early on, the rows are mostly noise.
    """
    are_early = np.mean([trial.best_epoch / trial.recipe.max_iter for trial in trials]) <= _EARLY
    standard_error = harm.std() / len(harm) ** 0.5
    return bool(harm.mean() <= (-standard_error if are_early else standard_error))


def _mean(losses: Array) -> float:
    return float(np.nan_to_num(losses.mean(), nan=np.inf))


def _shares(losses: Losses, count: int, rows: int) -> Array:
    """Ensemble selection (Caruana and others, 2004), with a pull towards even shares.

    Free choice follows the noise of so few rows, and loses the variety.
    """
    picks, even = np.ones(count), np.full(count, 1 / count)
    # The root mean square grows where a few rows make most of the loss, which is then less sure.
    pull = _ROWS_FOR_EVEN_SHARES / rows * _mean(losses(even) ** 2) ** 0.5

    def cost(picks: Array) -> float:
        shares = picks / picks.sum()
        return _mean(losses(shares)) + float(pull * np.sum((shares - even) ** 2))

    for _ in range(_PICKS_FOR_EACH_RECIPE * count):
        picks = min(picks + np.eye(count), key=cost)
    shares: Array = picks / picks.sum()
    return shares


def _too_long(trials: Sequence[Member]) -> set[Recipe]:
    in_time = {
        member.recipe
        for member in trials
        if member.best_epoch > _EARLY * member.recipe.max_iter
        or member.recipe.max_iter < _FEWEST_EPOCHS_TO_SHORTEN
    }
    return {member.recipe for member in trials} - in_time


def calibrated(
    model: Model, members: Sequence[Member], folds: Folds, threads: int | None
) -> OutputTransform:
    """The model's targets, with the temperature that suits the members on their held-out rows."""
    held: list[tuple[Array, Array, Array]] = []
    for group in _by_fold(members):
        if validation := folds(group[0].fold).validation:
            y, weights = validation.used_y, validation.used_weights
            logits = replace(model, members=group).mean_logits(validation.rows, threads)
            held.append((logits, y, np.ones(len(y)) if weights is None else weights))
    if not held:
        return model.outputs
    return model.outputs.calibrated(*map(np.concatenate, zip(*held, strict=True)))
