"""Loss functions, each with its gradient. Direct calls and `train` run the same kernels."""

from downslope.losses.catalogue import (
    binary_cross_entropy,
    cross_entropy,
    entropy,
    gaussian_nll,
    huber,
    kl_divergence,
    mean_absolute_error,
    mean_squared_error,
    poisson_nll,
    sigmoid_cross_entropy,
    softmax_cross_entropy,
    sum_squared_error,
)
from downslope.losses.links import sigmoid, softmax

__all__ = [
    "binary_cross_entropy",
    "cross_entropy",
    "entropy",
    "gaussian_nll",
    "huber",
    "kl_divergence",
    "mean_absolute_error",
    "mean_squared_error",
    "poisson_nll",
    "sigmoid",
    "sigmoid_cross_entropy",
    "softmax",
    "softmax_cross_entropy",
    "sum_squared_error",
]
