"""An estimator's parameters: checked, and laid over the defaults for the data."""

import functools
from collections.abc import Mapping
from dataclasses import fields, replace
from numbers import Integral
from typing import Any

from downslope._checks import number, one_of, whole_number
from downslope.estimators.recipe import Plan, Recipe, Shape, plan_for
from downslope.losses.catalogue import LOSSES
from downslope.network.engine.activations import ACTIVATIONS
from downslope.network.objective import builtin_loss
from downslope.network.own_loss import OwnLoss
from downslope.network.stepper import AnyLoss

Parameters = Mapping[str, Any]

MAX_NETWORKS = 1000
MAX_BINS = 1000
NOT_SAVED = "not saved"  # stands for a loss or metric that was the user's own code

_LOSS_ALIASES = {
    "squared_error": "mean_squared_error",
    "absolute_error": "mean_absolute_error",
    "poisson": "poisson_nll",
    "log_loss": "auto",
}
_DEFAULT_LOSSES = {"multilabel": "sigmoid_cross_entropy", "regression": "mean_squared_error"}


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def _layers(sizes: Any, name: str) -> tuple[int, ...]:
    if isinstance(sizes, str) or not (isinstance(sizes, Integral) or hasattr(sizes, "__iter__")):
        raise TypeError(
            f"{name} must be a tuple of whole numbers, such as (100, 50), not {sizes!r}"
        )
    return tuple(
        whole_number(size, name) for size in ([sizes] if isinstance(sizes, Integral) else sizes)
    )


def _choice(*choices: str) -> Any:
    def check(value: Any, name: str) -> str:
        one_of(value, name, choices)
        return "sigmoid" if value == "logistic" else str(value)

    return check


def _share(value: Any, name: str) -> float:
    return number(value, name, at_least=0, below=1)


_CHECKS = {
    "hidden_layer_sizes": _layers,
    "activation": _choice(*ACTIVATIONS, "logistic"),
    "solver": _choice("adam", "sgd"),
    "learning_rate": _choice("cycle", "constant"),
    "learning_rate_init": lambda value, name: number(value, name, above=0),
    **dict.fromkeys(("weight_decay", "sparsity"), functools.partial(number, at_least=0)),
    "embedding_bins": lambda value, name: int(
        number(whole_number(value, name, 0), name, at_most=MAX_BINS)
    ),
    "n_networks": lambda value, name: int(
        number(whole_number(value, name), name, at_most=MAX_NETWORKS)
    ),
    "n_iter_no_change": lambda value, name: value if value is None else whole_number(value, name),
    **dict.fromkeys(("batch_size", "max_iter"), whole_number),
    **dict.fromkeys(
        ("dropout", "label_smoothing", "weight_averaging", "validation_fraction"), _share
    ),
    **dict.fromkeys(("momentum", "beta_1", "beta_2"), _share),
}


def chosen(parameters: Parameters) -> dict[str, Any]:
    """The checked values of the training parameters that are not "auto"."""
    return {
        name: check(parameters[name], name)
        for name, check in _CHECKS.items()
        if not is_auto(parameters.get(name, "auto"))
    }


def with_choices(recipe: Recipe, parameters: Parameters) -> Recipe:
    choices = chosen(parameters)
    if parameters["gradient"] == "numerical":
        choices.setdefault("dropout", 0.0)
    if not (parameters["early_stopping"] and parameters.get("calibrate")):
        choices.setdefault("label_smoothing", 0.0)  # Nothing would undo it.
    if "max_iter" in choices or not parameters["early_stopping"]:
        choices.setdefault("n_iter_no_change", None)
    return replace(recipe, **{f.name: choices[f.name] for f in fields(recipe) if f.name in choices})


def plan(shape: Shape, parameters: Parameters) -> Plan:
    choices = chosen(parameters)
    defaults = plan_for(shape, choices)
    recipes = list(dict.fromkeys(with_choices(recipe, parameters) for recipe in defaults.recipes))
    fraction = choices.get("validation_fraction", defaults.validation_fraction)
    return Plan(
        recipes,
        choices.get("n_networks", defaults.networks),
        fraction * bool(parameters["early_stopping"]),
    )


def require_code(parameters: Parameters) -> None:
    for name in ("loss", "scoring"):
        if isinstance(parameters[name], str) and parameters[name] == NOT_SAVED:
            raise ValueError(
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
        raise TypeError(f"loss must be the name of a loss, a loss or a function, not {loss!r}")
    return builtin_loss(loss) or loss


def to_tree(parameters: Parameters) -> dict[str, Any]:
    """The parameters as plain data. Code is left out, and so are paths."""

    def plain(value: Any) -> Any:
        if builtin := builtin_loss(value):
            return {
                "loss": builtin.name,
                "options": {k: plain(v) for k, v in builtin.options.items()},
            }
        if isinstance(value, Mapping):
            return {"pairs": [list(pair) for pair in value.items()]}
        return NOT_SAVED if isinstance(value, OwnLoss) or callable(value) else value

    seed = parameters["random_state"]
    left_out = {
        "callback": None,
        "checkpoint": None,
        "random_state": seed if isinstance(seed, Integral) else None,
    }
    return {name: plain(value) for name, value in parameters.items()} | left_out


def from_tree(tree: Parameters) -> dict[str, Any]:
    def rebuilt(value: Any) -> Any:
        if isinstance(value, dict) and "pairs" in value:
            return dict(value["pairs"])
        if isinstance(value, dict):
            return LOSSES[value["loss"]].with_options(**from_tree(value["options"]))
        return tuple(value) if isinstance(value, list) else value

    return {name: rebuilt(value) for name, value in tree.items()}
