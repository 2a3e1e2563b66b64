"""Bytes to grids of cells. Nothing here decides what a cell means."""
