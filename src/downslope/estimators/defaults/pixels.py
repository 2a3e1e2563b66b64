"""The defaults for a dense network on pixels or on a signal."""

from downslope.estimators.defaults.recipe import Plan, Recipe

_LARGEST_BATCH = 256  # The runs are short, and need their steps.
_EPOCHS_AT_60000 = 14  # as many rows as MNIST has
_EPOCH_EXPONENT = 0.4  # The epochs fall more slowly than the rows grow.
_MOST_EPOCHS = 100  # however few rows there are
_ROWS_FOR_ONE_NETWORK = 10_000  # With fewer, a second network is cheap.
_VALIDATION_ROWS = 1000  # enough to choose the epoch and to fit a temperature
_MOST_VALIDATION_SHARE = 0.1  # A small set needs its rows for training.


def plan_for_pixels(rows: int, batch: int, effort: float) -> Plan:
    """Every pixel matters a little, so wide layers, with no embeddings and no selection."""
    epochs = min(_EPOCHS_AT_60000 * (60_000 / rows) ** _EPOCH_EXPONENT, _MOST_EPOCHS)
    recipe = Recipe(
        hidden_layer_sizes=(192, 192),
        activation="gelu",
        embedding_bins=0,
        learning_rate_init=0.005,
        batch_size=min(batch, _LARGEST_BATCH),
        max_iter=max(1, round(epochs * min(effort, 1))),
        weight_decay=0.05,
        dropout=0.1,
        label_smoothing=0.1,
        weight_averaging=0.0,
    )
    networks = max(1, round((1 if rows > _ROWS_FOR_ONE_NETWORK else 2) * effort))
    return Plan([recipe], networks, min(_MOST_VALIDATION_SHARE, _VALIDATION_ROWS / rows))
