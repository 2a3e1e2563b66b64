"""Checking a gradient that was derived by hand."""
