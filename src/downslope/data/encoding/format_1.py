"""Bring the encoder of a format-1 model file up to date.

The trees are written out here, so that later changes to the classes cannot change this step.
"""

from typing import Any

import numpy as np

from downslope.data.spelling.words import DOUBTFUL_MARKERS, SPECIAL, category_name

_HABITS = ("encoding", "separator", "sheet", "header_row", "decimal")
_ZONED = {"datetime": False, "zoned datetime": True}


def encoder_tree(encoder: dict[str, Any], notes: dict[str, Any]) -> dict[str, Any]:
    """Return the tree for `Encoder.from_dict`, from format 1's `encoder` and `notes`.

    In `notes`, the command line kept the target and a schema of its own.
    """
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


def _field(column: dict[str, Any], written: dict[str, Any] | None) -> dict[str, Any]:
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
