"""The built-in losses, with their options and defaults."""

from typing import Any

from downslope.losses.loss import Loss

LOSSES: dict[str, Loss] = {}

_OVER_CLASSES: dict[str, Any] = {"class_weight": None, "label_smoothing": 0.0}


def _define(summary: str, loss: Loss) -> Loss:
    vars(loss)["__doc__"] = f"{summary}\n\nOptions: {loss!r}, reduction and sample_weight."
    LOSSES[loss.name] = loss
    return loss


sum_squared_error = _define(
    "½ Σ (y − t)² for each row.",
    Loss("sum_squared_error", "half_squared_error", True),
)
cross_entropy = _define(
    "−Σ t log(y + eps) for each row of probabilities.",
    Loss("cross_entropy", "cross_entropy", True, {"eps": 0.0, **_OVER_CLASSES}, "probabilities"),
)
softmax_cross_entropy = _define(
    "−Σ t log softmax(z) for each row of logits.",
    Loss("softmax_cross_entropy", "softmax_cross_entropy", True, _OVER_CLASSES, "logits"),
)
kl_divergence = _define(
    "Σ t log(t / y) for each row of probabilities.",
    Loss("kl_divergence", "kl_divergence", True, _OVER_CLASSES, "probabilities"),
)
entropy = _define(
    "−Σ y log y for each row of probabilities. It takes no target.",
    Loss("entropy", "entropy", True, {"class_weight": None}, "probabilities"),
)
binary_cross_entropy = _define(
    "−t log(y + eps) − (1 − t) log(1 − y + eps) for each probability.",
    Loss(
        "binary_cross_entropy",
        "binary_cross_entropy",
        False,
        {"eps": 0.0, **_OVER_CLASSES},
        "probabilities",
    ),
)
sigmoid_cross_entropy = _define(
    "−t log σ(z) − (1 − t) log σ(−z) for each logit.",
    Loss("sigmoid_cross_entropy", "sigmoid_cross_entropy", False, _OVER_CLASSES, "logits"),
)
mean_squared_error = _define(
    "(y − t)² for each element.",
    Loss("mean_squared_error", "squared_error", False),
)
mean_absolute_error = _define(
    "|y − t| for each element.",
    Loss("mean_absolute_error", "absolute_error", False),
)
huber = _define(
    "½ (y − t)² up to |y − t| = delta, and delta · (|y − t| − ½ delta) beyond, for each element.",
    Loss("huber", "huber", False, {"delta": 1.0}),
)
gaussian_nll = _define(
    "½ log(2π · variance) + (y − t)² / (2 · variance) for each predicted mean.",
    Loss("gaussian_nll", "gaussian", False, {"variance": 1.0}),
)
poisson_nll = _define(
    "y − t log y + log t! for each predicted rate; with log_input=True, y is given as log y.",
    Loss("poisson_nll", "poisson", False, {"log_input": False}),
)
