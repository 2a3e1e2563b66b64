"""Format 2 to format 3, which has one target, and in which every part's keys are its fields."""

from typing import Any

import numpy as np

from downslope.data.spelling.words import class_positions

Tree = dict[str, Any]


def migrate(tree: Tree) -> Tree:
    if tree["kind"] != "model":
        return tree  # Networks are as they were, and a checkpoint is only for its own release.
    model = tree["model"]
    schema, running, outputs = model["encoder"]["schema"], model["running"], model.pop("targets")
    target = _target(outputs, schema, running.pop("class_totals"))
    model["outputs"] = {"target": target, "floor": outputs.pop("doubt")} | outputs
    for moments in filter(None, (running["column_moments"], running["target_moments"])):
        moments["counts"] = moments.pop("count")
    for vocabulary in filter(None, (c["vocabulary"] for c in model["encoder"]["categories"])):
        vocabulary["hashes"] = np.array(vocabulary["hashes"], np.uint32)
        vocabulary["weights"] = np.array(vocabulary["weights"], np.float32)
    model["encoder"]["ranges"] = {"ends": model["encoder"]["ranges"]}
    if background := model["background"]:
        sparse = background["indicators"] = background.pop("sparse")
        if sparse:
            sparse["indptr"], sparse["indices"] = sparse.pop("starts"), sparse.pop("slots")
    return tree


def _target(outputs: Tree, schema: Tree, class_totals: Any) -> Tree:
    """Take its parts out of the three places that held them."""
    values, dtype = outputs.pop("classes"), np.dtype(outputs.pop("class_dtype"))
    classes = np.array(np.char.encode(values, "latin-1") if dtype.kind == "S" else values, dtype)
    name, labels, baseline = schema["target"], schema.pop("labels"), schema.pop("baseline")
    places = class_positions(list(map(str, classes.tolist())), labels)
    is_spelled = len(labels) == len(places) and -1 not in places
    column = next((field for field in schema["fields"] if field["name"] == name), None)
    schema["fields"] = [field for field in schema["fields"] if field is not column]
    schema["target"] = None
    weight = 0.0 if class_totals is None else float(class_totals.sum())
    return {
        "name": name or "",
        "kind": outputs.pop("task"),
        "classes": classes,
        "spellings": [labels[place] for place in places] if is_spelled else [],
        "column": column,
        "baseline": class_totals / weight if weight else np.array(baseline) if baseline else None,
        "weight": weight,
    }
