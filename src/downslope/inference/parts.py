"""A network as plain data."""

from collections.abc import Sequence
from typing import NamedTuple

from downslope._checks import Array
from downslope.engine.layer import Node
from downslope.inference.features import Features


class NetworkParts(NamedTuple):
    """All that a network's logits depend on."""

    nodes: Sequence[Node]
    values: Array  # every layer's arrays, each at its node's slot
    features: Features | None
