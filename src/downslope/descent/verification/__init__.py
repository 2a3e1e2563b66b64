"""Judging whether a point is a minimum, and which variables it leaves undetermined."""
