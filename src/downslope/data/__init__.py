"""Files to frames (`tables`, `arrays`), and frames to float matrices (`encoding`).

Nothing is imported here, so that encoding an array never loads Polars.
"""
