"""Columns of any source to typed values: by a schema, or by the one that they suggest."""
