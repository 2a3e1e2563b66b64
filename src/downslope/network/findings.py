"""What a network's own state says about a run, beyond its loss curve."""

import numpy as np

from downslope.descent.curves import Finding
from downslope.network.engine.session import Session
from downslope.network.network import Network
from downslope.network.rows import Rows

_SAMPLE_ROWS = 1024
_FEWEST_ROWS = 32
_DEAD_SHARE = 0.5  # Healthy deep ReLU layers often idle a third of their units.


def dead_units(network: Network, rows: Rows, last_batch: Session) -> list[Finding]:
    """Name the first ReLU layer in which most units are zero on every row."""
    if network.activation != "relu" or rows.used < _FEWEST_ROWS:
        return []
    sample = rows._replace(subset=rows.indices(step=max(1, rows.used // _SAMPLE_ROWS)))
    for layer, units in enumerate(network.sizes[1:-1]):
        # The last batch is at hand, and clears most layers for free.
        if (
            np.count_nonzero(last_batch.matrix(layer, "outputs").any(0))
            >= (1 - _DEAD_SHARE) * units
        ):
            continue
        front = Network(network.sizes[: layer + 2], dtype=network.dtype, features=network.features)
        front.parameters = network.parameters[: len(front.parameters)]
        dead = int((front.logits(sample).max(axis=0) <= 0).sum())
        if dead > _DEAD_SHARE * units:
            message = (
                f"{dead} of the {units} units in hidden layer {layer + 1} are dead: they give zero"
                f" on all {sample.used} rows tried, and no longer learn. Lower the learning rate,"
                ' standardise the inputs, or use a smooth activation such as "silu".'
            )
            return [Finding("dead_units", message)]
    return []
