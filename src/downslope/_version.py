"""The release, in a file that any package may import."""

__version__ = "0.3.0"
