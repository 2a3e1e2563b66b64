"""Pictures of losses, derivatives, descent and fits. Each takes `ax=` and returns the Axes."""

from downslope.plot.differences import step_error, tangent
from downslope.plot.fits import fit, profile
from downslope.plot.landscapes import descent_path, gradient_field, surface
from downslope.plot.layers import activation_histograms, filters
from downslope.plot.training import learning_rate_search, log_loss, loss_and_accuracy, loss_curve

__all__ = [
    "activation_histograms",
    "descent_path",
    "filters",
    "fit",
    "gradient_field",
    "learning_rate_search",
    "log_loss",
    "loss_and_accuracy",
    "loss_curve",
    "profile",
    "step_error",
    "surface",
    "tangent",
]
