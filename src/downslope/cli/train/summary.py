"""What `train` says of the task, the rows and the networks."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict

import numpy as np

from downslope.cli.arguments import Train
from downslope.cli.terminal import Transcript
from downslope.cli.train.datasets import TrainingData
from downslope.data.names import listed
from downslope.estimators.defaults.images import ImageRecipe
from downslope.estimators.member import Member
from downslope.network import History

_SAMPLED_TARGETS, _MOST_CLASSES = 1000, 100


def describe_task(dataset: TrainingData, command: Train, transcript: Transcript) -> None:
    target, (training, test) = dataset.target, dataset.sizes()
    text = f"{target.name}: {target.task}"
    if target.labels:
        text += f" into {len(target.labels):,} classes: {listed(target.labels)}"
    if not command.task and _could_be_either_task(dataset):
        text += f" (--task {'regression' if target.labels else 'classification'} overrides this)"
    transcript.say(
        "Target", text, task=target.task, target=target.name, classes=target.labels or None
    )
    transcript.say(
        "Rows",
        f"{training + test:,}: {training:,} to train on, {test:,} held out",
        rows=training + test,
        training_rows=training,
        test_rows=test,
    )
    transcript.say("Split", dataset.split.text, split=asdict(dataset.split))
    if not test:
        transcript.warning("no rows are held out, so the scores are of rows it trained on")


def _could_be_either_task(dataset: TrainingData) -> bool:
    """Whether the target is whole numbers, and not too many."""
    if dataset.target.labels:
        return dataset.target.classes.dtype.kind == "i"
    y = dataset.training.y[:_SAMPLED_TARGETS]
    return bool((y % 1 == 0).all()) and len(np.unique(y)) <= _MOST_CLASSES


def describe_networks(members: Sequence[Member], transcript: Transcript) -> None:
    """Where the members differ, every value is named."""
    recipes = [member.recipe for member in members]
    layers = f"hidden layers {_any_of(_sizes(r.hidden_layer_sizes) for r in recipes)}"
    if isinstance(first := recipes[0], ImageRecipe):  # Networks for images are all alike.
        layers = f"convolutions of {_sizes(first.filters)} filters, then {layers}"
        shifts = f"shifts of up to {first.shift} px" if first.shift else "no shifts"
        flips = "flips from left to right" if first.flip else "no flips"
        transcript.say("Augment", f"{shifts}; {flips}", shift=first.shift, flip=first.flip)
    rates = sorted(member.recipe.learning_rate_init / member.slowdown for member in members)
    transcript.say(
        "Networks",
        f"{len(members)} × {layers} ({_any_of(r.activation for r in recipes)});"
        f" {_any_of(r.solver for r in recipes)} at rate {_any_of(f'{r:.3g}' for r in rates)},"
        f" batches of {_any_of(str(r.batch_size) for r in recipes)}",
    )


def describe_training(members: Sequence[Member], history: History, transcript: Transcript) -> None:
    """`history` is the one that stands for the ensemble."""
    epochs = _span([(member.history or history).epochs for member in members])
    kept = _span([member.best_epoch for member in members])
    seconds = transcript.record["seconds"]
    transcript.say(
        "Training",
        f"{history.status} after {epochs} epochs in {seconds:.1f} s; kept epoch {kept}",
        status=history.status,
        epochs=history.epochs,
    )


def _span(counts: Sequence[int]) -> str:
    return " to ".join(map(str, sorted({min(counts), max(counts)})))


def _sizes(sizes: Sequence[int]) -> str:
    return "-".join(map(str, sizes)) or "none"


def _any_of(values: Iterable[str]) -> str:
    return " or ".join(dict.fromkeys(values))
