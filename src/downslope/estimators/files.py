"""Open saved models and networks."""

import os
from typing import TYPE_CHECKING

import numpy as np

from downslope._checks import InputError
from downslope.data.encoding import Indicators
from downslope.estimators.defaults.images import ImageRecipe
from downslope.estimators.formats import format_1, format_2
from downslope.estimators.model import Model
from downslope.network import Network
from downslope.network.rows import Rows
from downslope.network.stacks import Stacks
from downslope.storage import from_tree, read_tree

if TYPE_CHECKING:
    from downslope.estimators.images import ImageClassifier
    from downslope.estimators.mlp import MLPClassifier, MLPRegressor


def open_model(path: str | os.PathLike[str]) -> Model | Network:
    """What a file holds, without the scikit-learn estimator around a model."""
    try:
        tree = read_tree(path, migrations={1: format_1.migrate, 2: format_2.migrate})
        if tree["kind"] == "checkpoint":
            raise InputError(f"{path} is a checkpoint, not a model; resume training from it")
        try:
            if tree["kind"] == "network":
                return Network.from_tree(tree["network"])
            model = from_tree(Model, tree["model"])
            _require_parts_to_fit(model)
            networks = [member.network for member in model.members]
            model.stacks = Stacks(networks, model.shares, model.encoder.indicator_width)
            return model
        except ValueError as error:
            raise InputError(f"{path} is damaged: {error}") from None
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        raise InputError(f"{path} is damaged: part of the model is missing ({error!r})") from None


def load(
    path: str | os.PathLike[str],
) -> "MLPClassifier | MLPRegressor | ImageClassifier | Network":
    """Read what `save` wrote. Nothing in the file is run as code."""
    opened = open_model(path)
    if isinstance(opened, Network):
        return opened
    from downslope.estimators.images import ImageClassifier
    from downslope.estimators.mlp import MLPClassifier, MLPRegressor

    if opened.backbone or isinstance(opened.members[0].recipe, ImageRecipe):
        return ImageClassifier.from_model(opened)
    if opened.target.kind == "regression":
        return MLPRegressor.from_model(opened)
    return MLPClassifier.from_model(opened)


def _require_parts_to_fit(model: Model) -> None:
    """A checksum does not prove that a file is ours, so try each network's sizes on a row."""
    sparse = np.zeros(2, np.int64), np.empty(0), np.empty(0), model.encoder.indicator_width
    row = Rows(np.broadcast_to(0.0, (1, model.encoder.number_width)), sparse)
    for member in model.members:
        member.network.rows(row, "its encoder")
        member.network.rows(Rows(*model.background) if model.background else row, "its background")
    if not all(0 < member.weight < np.inf for member in model.members):
        raise InputError("its networks' weights in the average are not all positive")
    if {member.network.n_outputs for member in model.members} != {model.n_outputs}:
        raise InputError("its networks do not fit its targets")
    if len(model.classes) not in (0, model.n_outputs):
        raise InputError("its classes do not fit its networks")
    if model.background and model.background.indicators:
        _require_whole(model.background.indicators, len(model.background.numbers))


def _require_whole(sparse: Indicators, rows: int) -> None:
    """Compiled code trusts these indices."""
    starts, slots, values, width = sparse
    whole = len(starts) == rows + 1 and len(slots) == len(values) == starts[-1]
    in_order = starts[0] == 0 and (np.diff(starts) >= 0).all()
    if not (whole and in_order and ((slots >= 0) & (slots < width)).all()):
        raise InputError("the parts of its background rows do not fit together")
