"""A bare `Network` as a model, so that it can be scored and can predict like any other."""

import math
from typing import Literal

import numpy as np

from downslope.data.encoding import Encoder
from downslope.data.targets import Target
from downslope.estimators.defaults.recipe import Recipe
from downslope.estimators.member import Member
from downslope.estimators.model import Model
from downslope.estimators.outputs import OutputTransform
from downslope.network import Network

# A network keeps no record of its training, and this model is never trained or saved.
_UNKNOWN = Recipe(
    hidden_layer_sizes=(),
    activation="",
    embedding_bins=0,
    learning_rate_init=0.0,
    batch_size=0,
    max_iter=0,
    weight_decay=0.0,
    dropout=0.0,
    label_smoothing=0.0,
    weight_averaging=0.0,
)


def model_around(network: Network, targets: str) -> Model:
    """It takes numbers by position, and its classes count from 0.

    `targets` tells what the outputs mean, where the network does not: "classification",
    "regression", or whether a row has "one" true value or "several".
    """
    count, link = network.n_outputs, network.output
    kind: Literal["classes", "multilabel", "regression"] = "classes"
    if link != "softmax" and (count == 1 or targets in ("several", "regression")):
        are_labels = targets == "classification" or (link and targets != "regression")
        kind = "multilabel" if are_labels else "regression"
    link = link or {"classes": "softmax", "multilabel": "sigmoid"}.get(kind)
    classes = np.empty(0) if kind == "regression" else np.arange(count)
    flat = kind == "regression" and count == 1
    transform = OutputTransform(
        Target("", kind, classes), link, np.zeros(count), np.ones(count), flat
    )
    width = math.prod(network.input_shape) - (
        len(network.features.picks) if network.features else 0
    )
    return Model(Encoder("dense", width), transform, [Member(network, _UNKNOWN, 0, 0)], None, 0)
