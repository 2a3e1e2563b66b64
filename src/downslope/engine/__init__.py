"""Runs a list of layers fast, without knowing their kinds. docs/architecture.md is the tour."""
