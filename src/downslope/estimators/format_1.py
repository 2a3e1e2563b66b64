"""Bring the tree of a format-1 file up to format 2. Old files must always open: add, never cut."""

from typing import Any

from downslope.data.encoding.format_1 import encoder_tree
from downslope.network import Network
from downslope.network.rows import Features

Tree = dict[str, Any]

_MOMENT_NAMES = {"plain": (), "momentum": ("velocity",), "adam": ("mean", "square")}
_NOT_YET_RUNNING = "class_totals", "columns", "column_moments", "target_moments", "sparse_maxima"
_PLAIN_LAYERS = {
    "periodic_sigma": 0.0,
    "scale_speed": 0.0,
    "elementwise_first": False,
    "ns_steps": 5,
}


def migrate(tree: Tree) -> Tree:
    if tree["kind"] == "network":
        return {"kind": "network", "network": _network(tree["network"])}
    if tree["kind"] == "model":
        return {"kind": "model", "model": _model(tree["model"])}
    return tree  # A checkpoint is only for the release that wrote it.


def _model(old: Tree) -> Tree:
    coding = old["coding"]
    return {
        "encoder": encoder_tree(old["encoder"], old["notes"]),
        "sparse_scale": old["sparse_scale"],
        "targets": {
            key: coding[key]
            for key in ("task", "link", "offset", "scale", "classes", "class_dtype", "flat")
        }
        | {"doubt": 0.0},
        "members": [_member(member) for member in old["members"]],
        "split_seed": old["split_seed"],
        "loss_curve": old["loss_curve"],
        "validation_curve": old["validation_curve"],
        "running": {"rows": 0, "steps": 0, "weight": 0.0} | dict.fromkeys(_NOT_YET_RUNNING),
        "parameters": old["parameters"],
        "background": None,
        "intervals": None,
    }


def _member(old: Tree) -> Tree:
    return {
        "network": _network(old["network"]),
        "recipe": old["recipe"] | _PLAIN_LAYERS,
        "seed": old["seed"],
        "fold": old["fold"],
        "history": old["history"] and _history(old["history"], old["scores"], old["best_epoch"]),
        "slowdown": old["slowdown"],
    }


def _network(old: Tree) -> Tree:
    features, parameters = old["features"], old["parameters"]
    network = Network(
        old["sizes"],
        old["activation"],
        output=old["output"],
        dtype=parameters.dtype,
        features=features and Features(features["centres"], features["picks"], features["shaping"]),
    )
    network.parameters = parameters
    return network.to_tree()


def _history(old: Tree, scores: Any, best_epoch: int) -> Tree:
    # The message was the outcome followed by the findings.
    findings = "".join(f" {finding['message']}" for finding in old["findings"])
    return {
        "steps_per_epoch": old["steps_per_epoch"],
        "loss": old["loss"],
        "learning_rate": old["learning_rate"],
        "epoch_loss": old["epoch_loss"],
        "validation_loss": old["validation_loss"],
        "metrics": {},
        "validation_metrics": {},
        "validation_score": scores,
        "best_epoch": best_epoch,
        "status": old["status"],
        "outcome": old["message"].removesuffix(findings),
        "findings": old["findings"],
        "state": old["state"] and _state(old["state"]),
    }


def _state(old: Tree) -> Tree:
    return {
        "rule": old["rule"],
        "rule_state": dict(zip(_MOMENT_NAMES[old["rule"]], old["moments"], strict=True)),
        "updates": old["updates"],
        "generator": old["generator"],
        "kept": None,
    }
