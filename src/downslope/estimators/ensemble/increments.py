"""`partial_fit`: one epoch on some more rows, which may be as few as one."""

from dataclasses import replace

from downslope.estimators.defaults.recipe import Defaults
from downslope.estimators.ensemble.jobs import MemberJob, new_member, with_recipe
from downslope.estimators.ensemble.pool import MemberPool
from downslope.estimators.ensemble.setup import Setup
from downslope.estimators.member import Member
from downslope.estimators.model import Model
from downslope.network.training.datasets import Dataset


def train_once(setup: Setup, dataset: Dataset) -> None:
    """Give the model one more epoch, on all these rows, at a steady rate."""
    model, settings, loss = setup.model, setup.settings, setup.settings.loss
    # A fit's own floor stands, and a model that had none gets none.
    floor_follows_rows = not model.loss_curve or (
        model.outputs.floor and not model.validation_curve
    )
    recipes = [settings.applied_to(member.recipe) for member in model.members]
    mean_weight = _count_in(model, dataset, recipes[0].batch_size)

    def job_for(member: Member) -> MemberJob:
        training_loss = model.outputs.training_loss(loss, member.recipe.label_smoothing)
        return MemberJob(member, training_loss, dataset, mean_weight=mean_weight)

    members = {
        f"{index}": with_recipe(member, recipes[index].for_increments(settings.choices))
        for index, member in enumerate(model.members)
    }
    pool = MemberPool(settings, job_for, checkpoint=None, progress=None, expected=len(members))
    pool.train(members)
    model.members = [
        replace(pool.trained.get(key, members[key]), recipe=recipe)
        for key, recipe in zip(members, recipes, strict=True)
    ]
    if floor_follows_rows and settings.parameters.get("calibrate"):
        model.outputs = model.outputs.with_floor_for(model.running.rows)
    history = model.members[0].history
    assert history is not None
    model.loss_curve += history.epoch_loss  # In place: a copy in each call would be quadratic.


def first_members(setup: Setup, dataset: Dataset, defaults: Defaults) -> list[Member]:
    """Untrained networks, for a model that `partial_fit` begins."""
    model, settings = setup.model, setup.settings
    recipe = defaults.plan(dataset.rows.used, settings.choices).recipes[0]
    # No rows are held out, so calibration could not undo any smoothing.
    recipe = settings.applied_to(replace(recipe, label_smoothing=0.0))
    biases = model.outputs.starting_biases(dataset.y, dataset.weights)
    if model.classes.size and not model.target.totals(dataset.y, dataset.weights).all():
        biases[:] = 0  # Rows that lack a class say nothing of how common it is.
    return [
        new_member(recipe, i, defaults=defaults, model=model, biases=biases, loss=settings.loss)
        for i in range(settings.choices.get("n_networks", 1))
    ]


def _count_in(model: Model, dataset: Dataset, batch_size: int) -> float | None:
    """Add these rows to the running totals. Returns `train`'s `mean_weight`, if it needs one.

    A step follows its batch's mean loss, which would give a lone light row the pull of many heavy
    ones. So a batch's weight is held against the mean weight of all the batches so far.
    """
    seen, rows = model.running, dataset.rows.used
    steps = -(-rows // batch_size)
    weight = seen.weight + (rows if dataset.weights is None else float(dataset.weights.sum()))
    seen = replace(seen, rows=seen.rows + rows, steps=seen.steps + steps, weight=weight)
    model.running, mean = seen, (weight * steps) / (seen.steps * rows)
    return None if dataset.weights is None and mean == 1 else mean
