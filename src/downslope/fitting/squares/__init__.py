"""Least squares as a criterion: residuals, their Jacobian, and the steps that it gives."""
