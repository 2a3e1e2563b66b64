"""What an experiment says of the task, the rows and the networks."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict

import numpy as np

from downslope.data.images.encoding import Images
from downslope.data.names import listed
from downslope.data.targets import TargetValues
from downslope.estimators.defaults.images import ImageRecipe
from downslope.estimators.member import Member
from downslope.estimators.model import Model
from downslope.network import History
from downslope.workflow.datasets import Dataset
from downslope.workflow.options import Training
from downslope.workflow.transcript import Transcript

_SAMPLED_TARGETS = 1000  # enough to tell whether they are whole numbers
_MOST_CLASSES = 100  # More different numbers than this are hardly meant as classes.


def describe_task(dataset: Dataset, options: Training, transcript: Transcript) -> None:
    target, rows, training = dataset.training.y.target, dataset.rows, dataset.training_rows
    text = f"{target.name}: {target.task}"
    if target.labels:
        text += f" into {len(target.labels):,} classes: {listed(target.labels)}"
    if not options.task and _could_be_either_task(dataset.training.y):
        text += f" (`task` {'regression' if target.labels else 'classification'} overrides this)"
    transcript.say(
        "Target", text, task=target.task, target=target.name, classes=target.labels or None
    )
    text = f"{rows:,}: {training:,} to train on, {rows - training:,} held out"
    transcript.say("Rows", text, rows=rows, training_rows=training, test_rows=rows - training)
    transcript.say("Split", dataset.split.text, split=asdict(dataset.split))
    if not dataset.test:
        transcript.say("Warning", "no rows are held out, so the scores are of rows it trained on")


def _could_be_either_task(y: TargetValues) -> bool:
    """Whether the target is whole numbers, and not too many."""
    if y.target.labels:
        return y.target.classes.dtype.kind == "i"
    values = y.values[:_SAMPLED_TARGETS]
    return bool((values % 1 == 0).all()) and len(np.unique(values)) <= _MOST_CLASSES


def describe_backbone(dataset: Dataset, model: Model, transcript: Transcript) -> None:
    if isinstance(X := dataset.training.X, Images):
        transcript.figures |= {"backbone": model.backbone, "image_shape": model.image_shape}
        if X.features is not None and not model.backbone:
            transcript.say("Backbone", "not used: a network trained from nothing won a trial")


def describe_networks(members: Sequence[Member], transcript: Transcript) -> None:
    """Where the members differ, every value is named."""
    recipes = [member.recipe for member in members]
    layers = f"hidden layers {_any_of(_sizes(r.hidden_layer_sizes) for r in recipes)}"
    if isinstance(first := recipes[0], ImageRecipe):  # Networks for images are all alike.
        layers = f"convolutions of {_sizes(first.filters)} filters, then {layers}"
        shifts = f"shifts of up to {first.shift} px" if first.shift else "no shifts"
        flips = "flips from left to right" if first.flip else "no flips"
        transcript.say("Augment", f"{shifts}; {flips}", shift=first.shift, flip=first.flip)
    if isinstance(first, ImageRecipe) or any(recipe.hidden_layer_sizes for recipe in recipes):
        layers += f" ({_any_of(r.activation for r in recipes)})"
    rates = sorted(member.recipe.learning_rate_init / member.slowdown for member in members)
    transcript.say(
        "Networks",
        f"{len(members)} × {layers};"
        f" {_any_of(r.solver for r in recipes)} at rate {_any_of(f'{r:.3g}' for r in rates)},"
        f" batches of {_any_of(str(r.batch_size) for r in recipes)}",
    )


def describe_training(members: Sequence[Member], history: History, transcript: Transcript) -> None:
    """`history` is the one that stands for the ensemble."""
    epochs = _span([(member.history or history).epochs for member in members])
    kept = _span([member.best_epoch for member in members])
    seconds = transcript.figures["seconds"]
    text = f"{history.status} after {epochs} epochs in {seconds:.1f} s; kept epoch {kept}"
    transcript.say("Training", text, status=history.status, epochs=history.epochs)


def _span(counts: Sequence[int]) -> str:
    return " to ".join(map(str, sorted({min(counts), max(counts)})))


def _sizes(sizes: Sequence[int]) -> str:
    return "-".join(map(str, sizes)) or "none"


def _any_of(values: Iterable[str]) -> str:
    return " or ".join(dict.fromkeys(values))
