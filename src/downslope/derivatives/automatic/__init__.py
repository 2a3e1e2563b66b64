"""Exact gradients of plain NumPy functions, by autograd, checked against differences."""
