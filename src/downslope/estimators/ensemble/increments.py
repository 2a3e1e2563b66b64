"""`partial_fit`: one epoch on some more rows, which may be as few as one."""

from collections.abc import Callable
from dataclasses import replace

from downslope.data.encoding import Encoder
from downslope.estimators.defaults.recipe import Defaults
from downslope.estimators.ensemble import inputs
from downslope.estimators.ensemble.jobs import MemberJob, new_member, with_recipe
from downslope.estimators.ensemble.pool import MemberPool
from downslope.estimators.ensemble.rescaling import begin_following, follow_rows
from downslope.estimators.labels import Labels, class_weights, without_wild
from downslope.estimators.member import Member
from downslope.estimators.model import Model
from downslope.estimators.settings import EstimatorSettings
from downslope.network.training.datasets import Dataset


def train_once(
    settings: EstimatorSettings,
    X: object,
    labels: Labels,
    sample_weight: object,
    *,
    earlier: Model | None,
    new_encoder: Callable[[object], Encoder],
    defaults: Callable[[Dataset, Model, int], Defaults],
) -> Model:
    """A model that has had one more epoch, on all these rows, at a steady rate."""
    loss = settings.loss
    labels, sample_weight = without_wild(X, labels, sample_weight)
    if earlier is None:
        model, encoded = inputs.new_model(
            new_encoder(X), X, labels, sample_weight, loss, settings.new_seed()
        )
    else:
        model, encoded = inputs.continued_model(earlier, labels, loss), earlier.encoder.transform(X)
        follow_rows(model, encoded, labels.y, settings)
    dataset = inputs.dataset_for(model, encoded, labels, sample_weight, loss)
    dataset = _with_class_weights(model, dataset, settings.parameters.get("class_weight"))
    learns = dataset.weights is None or bool(dataset.weights.any())
    if earlier is None:
        chosen = defaults(dataset, model, model.split_seed)
        first = dataset if learns else dataset._replace(weights=None)
        model.members = _first_members(model, first, chosen, settings)
        begin_following(model, encoded, labels.y)
    if not learns:
        return earlier or model
    recipes = [settings.applied_to(member.recipe) for member in model.members]
    mean_weight = _count_in(model, dataset, recipes[0].batch_size)

    def job_for(member: Member) -> MemberJob:
        training_loss = model.targets.training_loss(loss, member.recipe.label_smoothing)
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
    # A fit's own calibration stands, and a model that never had a floor keeps to its ways.
    follows_rows = earlier is None or (model.targets.doubt and not model.validation_curve)
    if follows_rows and settings.parameters.get("calibrate"):
        model.targets = model.targets.doubting(model.running.rows)
    history = model.members[0].history
    assert history is not None
    model.loss_curve += history.epoch_loss  # In place: a copy in each call would be quadratic.
    return model


def _first_members(
    model: Model, dataset: Dataset, defaults: Defaults, settings: EstimatorSettings
) -> list[Member]:
    recipe = defaults.plan(dataset.rows.used, settings.choices).recipes[0]
    # No rows are held out, so calibration could not undo any smoothing.
    recipe = settings.applied_to(replace(recipe, label_smoothing=0.0))
    biases = model.targets.starting_biases(dataset.y, dataset.weights)
    if model.classes.size and not model.targets.class_totals(dataset.y, dataset.weights).all():
        biases[:] = 0  # Rows that lack a class say nothing of how common it is.
    return [
        new_member(recipe, i, defaults=defaults, model=model, biases=biases, loss=settings.loss)
        for i in range(settings.choices.get("n_networks", 1))
    ]


def _with_class_weights(model: Model, dataset: Dataset, class_weight: object) -> Dataset:
    """Classes are balanced over all the calls so far."""
    if class_weight is None:
        return dataset
    totals = model.targets.class_totals(dataset.y, dataset.weights)
    if model.running.class_totals is not None:
        totals = totals + model.running.class_totals
    model.running = replace(model.running, class_totals=totals)
    return inputs.with_class_weights(dataset, class_weights(class_weight, model.targets, totals))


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
