"""The `downslope` command: arguments in, text out."""

from downslope.cli.entry import main

__all__ = ["main"]
