"""Numerical derivatives of any Python function, and a check on gradients derived by hand."""

from downslope.derivatives.calculus import gradient, hessian, jacobian
from downslope.derivatives.estimate import Estimate

__all__ = ["Estimate", "gradient", "hessian", "jacobian"]
