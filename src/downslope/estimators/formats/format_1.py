"""Format 1 to format 2."""

from typing import Any

import numpy as np

from downslope.data.spelling.words import DOUBTFUL_MARKERS, SPECIAL, category_name

Tree = dict[str, Any]

_MOMENT_NAMES = {"plain": (), "momentum": ("velocity",), "adam": ("mean", "square")}
_NOT_YET_RUNNING = "class_totals", "columns", "column_moments", "target_moments", "sparse_maxima"
_PLAIN_LAYERS = {
    "periodic_sigma": 0.0,
    "scale_speed": 0.0,
    "elementwise_first": False,
    "ns_steps": 5,
}
_HABITS = ("encoding", "separator", "sheet", "header_row", "decimal")
_ZONED = {"datetime": False, "zoned datetime": True}


def migrate(tree: Tree) -> Tree:
    if tree["kind"] == "network":
        return {"kind": "network", "network": _network(tree["network"])}
    if tree["kind"] == "model":
        return {"kind": "model", "model": _model(tree["model"])}
    return tree  # A checkpoint is only for the release that wrote it.


def _model(old: Tree) -> Tree:
    coding = old["coding"]
    return {
        "encoder": _encoder(old["encoder"], old["notes"]),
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
    inputs, *sizes = old["sizes"]
    activation = {"kind": "Activation", "name": old["activation"]}
    layers = [layer for units in sizes for layer in ({"kind": "Dense", "units": units}, activation)]
    return {
        "input_shape": [inputs],
        "layers": layers[:-1],
        "output": old["output"],
        "values": old["parameters"],
        "features": old["features"],
    }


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


def _encoder(encoder: Tree, notes: Tree) -> Tree:
    """In `notes`, the command line kept the target and a schema of its own."""
    command_line = notes.get("command_line", {})
    file = command_line.get("schema") or {}
    written = {field["name"]: field for field in file.get("fields", [])}
    columns = encoder["columns"]
    fields = [_field(column, written.get(column["name"])) for column in columns]
    if target := written.get(file.get("target")):
        fields.append(_field(target | {"categories": command_line["labels"]}, target))
    numbers = [column for column in columns if column["kind"] != "category"]
    return {
        "layout": encoder["layout"],
        "n_features": encoder["n_features"],
        "schema": {
            "format": file.get("format", "frame"),
            **{habit: file.get(habit) for habit in _HABITS},
            "missing": file.get("missing", []),
            "fields": fields,
            "identifiers": [],
            "target": command_line.get("target"),
            "labels": command_line.get("labels", []),
            "baseline": np.ravel(command_line.get("baseline", [])).tolist(),
        },
        "inputs": [column["name"] for column in columns],
        "matching": "name" if encoder["named"] else "position",
        "numbers": [
            {key: column[key] for key in ("name", "centre", "cycles")} for column in numbers
        ],
        "categories": [
            {key: column[key] for key in ("name", "categories", "missing", "rare")}
            | {"rare_checksums": None if column["rare"] else []}
            | {"vocabulary": None, "is_open": False}
            for column in columns
            if column["kind"] == "category"
        ],
        "ranges": [None] * len(numbers),
    }


def _field(column: Tree, written: Tree | None) -> Tree:
    # Whatever was a category stays one, even if it is padded or looks like a gap.
    verbatim = {
        category
        for category in column["categories"]
        if category != category_name(category) or category.lower() in SPECIAL
    }
    if column["kind"] == "category":
        verbatim.update(written["words"] if written else DOUBTFUL_MARKERS)
    return {
        "name": column["name"],
        "kind": "date" if column["kind"] in _ZONED else column["kind"],
        "unit": written["unit"] if written else "",
        "decimal": None,
        "lenient": False,
        "largest": None,
        "date_order": written["date_order"] if written else None,
        "last_year": 2068,
        "zoned": None if written else _ZONED.get(column["kind"]),
        "verbatim": sorted(verbatim),
    }
