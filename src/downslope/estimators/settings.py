"""An estimator's parameters: checked, and laid over the defaults for the data."""

import functools
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from downslope._checks import InputError, InputTypeError, number, one_of, whole_number
from downslope.backbones.choice import checked_backbone
from downslope.estimators.defaults.recipe import SOLVERS, Plan, Recipe
from downslope.layers.activation import ACTIVATIONS
from downslope.losses.catalogue import LOSSES
from downslope.network.network import generator
from downslope.network.objective import builtin_loss
from downslope.network.own_loss import OwnLoss
from downslope.network.stepper import AnyLoss
from downslope.network.training.checkpoint import Checkpoint

Parameters = Mapping[str, Any]

MAX_NETWORKS = 1000
MAX_BINS = 1000
MAX_EFFORT = 100
NOT_SAVED = "not saved"  # stands for a loss or metric that was the user's own code

_SWITCHES = ("early_stopping", "warm_start", "calibrate", "soft_labels")
_LOSS_ALIASES = {
    "squared_error": "mean_squared_error",
    "absolute_error": "mean_absolute_error",
    "poisson": "poisson_nll",
    "log_loss": "auto",
}
_DEFAULT_LOSSES = {"multilabel": "sigmoid_cross_entropy", "regression": "mean_squared_error"}


def _is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def _layers(sizes: Any, name: str) -> tuple[int, ...]:
    if isinstance(sizes, str) or not (isinstance(sizes, Integral) or hasattr(sizes, "__iter__")):
        raise InputTypeError(
            f"{name} must be a tuple of whole numbers, such as (100, 50), not {sizes!r}"
        )
    return tuple(
        whole_number(size, name) for size in ([sizes] if isinstance(sizes, Integral) else sizes)
    )


def _filters(sizes: Any, name: str) -> tuple[int, ...]:
    if not (filters := _layers(sizes, name)):
        raise InputError(f"{name} needs at least one size; for dense layers, use MLPClassifier")
    return filters


def _truth(value: Any, name: str) -> bool:
    one_of(value, name, (True, False, "auto"))
    return bool(value)


def _choice(*choices: str) -> Any:
    def check(value: Any, name: str) -> str:
        one_of(value, name, choices)
        return "sigmoid" if value == "logistic" else str(value)

    return check


def _count(least: int, most: int) -> Any:
    return lambda value, name: int(number(whole_number(value, name, least), name, at_most=most))


def _share(value: Any, name: str) -> float:
    return number(value, name, at_least=0, below=1)


_CHECKS = {
    "hidden_layer_sizes": _layers,
    "filters": _filters,
    "shift": lambda value, name: whole_number(value, name, 0),
    "flip": _truth,
    "gradient": _choice("backprop", "numerical"),
    "activation": _choice(*ACTIVATIONS, "logistic"),
    "effort": lambda value, name: number(value, name, above=0, at_most=MAX_EFFORT),
    "solver": _choice(*SOLVERS),
    "learning_rate": _choice("cycle", "constant"),
    "learning_rate_init": lambda value, name: number(value, name, above=0),
    **dict.fromkeys(("weight_decay", "sparsity"), functools.partial(number, at_least=0)),
    "embedding_bins": _count(0, MAX_BINS),
    "n_networks": _count(1, MAX_NETWORKS),
    "n_iter_no_change": lambda value, name: value if value is None else whole_number(value, name),
    **dict.fromkeys(("batch_size", "max_iter"), whole_number),
    **dict.fromkeys(("dropout", "label_smoothing", "weight_averaging"), _share),
    **dict.fromkeys(("validation_fraction", "momentum", "beta_1", "beta_2"), _share),
}


def chosen(parameters: Parameters) -> dict[str, Any]:
    """The checked values of the training parameters that are not "auto"."""
    return {
        name: check(parameters[name], name)
        for name, check in _CHECKS.items()
        if not _is_auto(parameters.get(name, "auto"))
    }


def backbone_of(parameters: Parameters) -> str | Path | None:
    """The checked `backbone`. There is none if the user asks for convolutions or augmentation."""
    backbone, choices = checked_backbone(parameters.get("backbone", "auto")), chosen(parameters)
    asked = [name for name in ("filters", "shift", "flip") if choices.get(name)]
    if asked and backbone not in (None, "auto"):
        raise InputError(
            f"`{asked[0]}` is for a network trained from nothing, not for a `backbone`"
        )
    return None if asked else backbone


class EstimatorSettings:
    """The `parameters` for one call that trains, with `choices`: those that are not "auto".

    `kind` is the estimator's class.
    """

    def __init__(self, kind: Any, parameters: Parameters, task: str) -> None:
        self.kind = kind
        _require_code(parameters)
        for name in _SWITCHES:
            one_of(parameters.get(name, False), name, (True, False))
        self.parameters, self.choices = parameters, chosen(parameters)
        self.loss = loss_for(task, parameters["loss"])
        if not (isinstance(scoring := parameters["scoring"], str | None) or callable(scoring)):
            raise InputTypeError(f"scoring must be one scorer or its name, not {scoring!r}")

    @property
    def runs_users_code(self) -> bool:
        """Such code need not be safe in threads."""
        own_loss = builtin_loss(self.loss) is None
        return own_loss or bool(self.parameters["callback"]) or callable(self.parameters["scoring"])

    def new_seed(self) -> int:
        return int(generator(self.parameters["random_state"]).integers(2**31))

    def seed_and_checkpoint(self) -> tuple[int, Checkpoint | None]:
        """A fit that was given no seed resumes with its checkpoint's."""
        seed, path = self.new_seed(), self.parameters["checkpoint"]
        checkpoint = None if path is None else Checkpoint(path, seed)
        resumes = checkpoint and self.parameters["random_state"] is None
        return checkpoint.seed if checkpoint and resumes else seed, checkpoint

    def applied_to(self, recipe: Recipe) -> Recipe:
        parameters, implied = self.parameters, dict[str, Any]()
        if parameters["gradient"] == "numerical":
            implied["dropout"] = 0.0
        if not (parameters["early_stopping"] and parameters.get("calibrate")):
            implied["label_smoothing"] = 0.0  # Nothing would undo it.
        if "max_iter" in self.choices or not parameters["early_stopping"]:
            implied["n_iter_no_change"] = None
        own = {name: value for name, value in self.choices.items() if name in vars(recipe)}
        return replace(recipe, **implied | own)

    def applied_to_plan(self, plan: Plan) -> Plan:
        fraction = self.choices.get("validation_fraction", plan.validation_fraction)
        return Plan(
            recipes=list(dict.fromkeys(map(self.applied_to, plan.recipes))),
            networks=self.choices.get("n_networks", plan.networks),
            validation_fraction=fraction if self.parameters["early_stopping"] else 0.0,
        )


def _require_code(parameters: Parameters) -> None:
    for name in ("loss", "scoring"):
        if isinstance(parameters[name], str) and parameters[name] == NOT_SAVED:
            raise InputError(
                f"this model was trained with your own {name}, and files hold no code; pass it"
                f" again with set_params({name}=...) to train on"
            )


def loss_for(task: str, loss: Any) -> AnyLoss:
    if isinstance(loss, str):
        one_of(
            loss, "loss", ["auto", *(name for name in LOSSES if name != "entropy"), *_LOSS_ALIASES]
        )
        name = _LOSS_ALIASES.get(loss, loss)
        return LOSSES[
            _DEFAULT_LOSSES.get(task, "softmax_cross_entropy") if name == "auto" else name
        ]
    if not (isinstance(loss, OwnLoss) or callable(loss)):
        raise InputTypeError(f"loss must be the name of a loss, a loss or a function, not {loss!r}")
    return builtin_loss(loss) or loss


def parameters_to_tree(parameters: Parameters) -> dict[str, Any]:
    """The parameters as plain data. Code is left out, and so is the checkpoint."""

    def plain(value: Any) -> Any:
        if builtin := builtin_loss(value):
            return {
                "loss": builtin.name,
                "options": {k: plain(v) for k, v in builtin.options.items()},
            }
        if isinstance(value, Mapping):
            return {"pairs": [list(pair) for pair in value.items()]}
        if isinstance(value, OwnLoss) or callable(value):
            return NOT_SAVED
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        is_listed = isinstance(value, Iterable) and not isinstance(value, str | np.ndarray)
        return list(value) if is_listed else value  # Sizes may come as a range.

    seed = parameters["random_state"]
    left_out = {
        "callback": None,
        "checkpoint": None,
        "random_state": seed if isinstance(seed, Integral) else None,
    }
    return {name: plain(value) for name, value in parameters.items()} | left_out


def parameters_from_tree(tree: Parameters) -> dict[str, Any]:
    def rebuilt(value: Any) -> Any:
        if isinstance(value, dict) and "pairs" in value:
            return dict(value["pairs"])
        if isinstance(value, dict):
            return LOSSES[value["loss"]].with_options(**parameters_from_tree(value["options"]))
        return tuple(value) if isinstance(value, list) else value

    return {name: rebuilt(value) for name, value in tree.items()}
