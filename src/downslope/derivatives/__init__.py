"""Numerical and automatic derivatives, and a check on gradients derived by hand."""

from downslope.derivatives.automatic.gradients import grad, value_and_grad
from downslope.derivatives.calculus import (
    derivative,
    gradient,
    hessian,
    jacobian,
    partial_derivative,
)
from downslope.derivatives.check.checking import assert_gradient, check_gradient
from downslope.derivatives.check.verdict import GradientCheck
from downslope.derivatives.estimate import Estimate

__all__ = [
    "Estimate",
    "GradientCheck",
    "assert_gradient",
    "check_gradient",
    "derivative",
    "grad",
    "gradient",
    "hessian",
    "jacobian",
    "partial_derivative",
    "value_and_grad",
]
