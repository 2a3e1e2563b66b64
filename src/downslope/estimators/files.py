"""Open saved models and networks."""

import os
from typing import TYPE_CHECKING

from downslope._checks import InputError
from downslope.estimators import format_1
from downslope.estimators.defaults.images import ImageRecipe
from downslope.estimators.model import Model
from downslope.network import Network
from downslope.storage import read_tree

if TYPE_CHECKING:
    from downslope.estimators.images import ImageClassifier
    from downslope.estimators.mlp import MLPClassifier, MLPRegressor


def open_model(path: str | os.PathLike[str]) -> Model | Network:
    """What a file holds, without the scikit-learn estimator around a model."""
    try:
        tree = read_tree(path, migrations={1: format_1.migrate})
        if tree["kind"] == "checkpoint":
            raise InputError(f"{path} is a checkpoint, not a model; resume training from it")
        try:
            if tree["kind"] == "network":
                return Network.from_tree(tree["network"])
            return Model.from_tree(tree["model"])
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

    if isinstance(opened.members[0].recipe, ImageRecipe):
        return ImageClassifier.from_model(opened)
    if opened.task == "regression":
        return MLPRegressor.from_model(opened)
    return MLPClassifier.from_model(opened)
