"""Bring the encoder of a format-1 model file up to date."""

from typing import Any


def encoder_tree(encoder: dict[str, Any], notes: dict[str, Any]) -> dict[str, Any]:
    """Return the tree for `Encoder.from_dict`, from format 1's `encoder` and `notes`."""
    return encoder
