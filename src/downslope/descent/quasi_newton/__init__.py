"""The descent that chooses its own steps."""
