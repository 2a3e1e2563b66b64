"""Files and frames to typed columns, by one schema; typed columns to numbers, by one encoder.

Nothing is imported here, so that only files and Polars frames load Polars. Messages name a setting
of `ReadOptions` in backquotes, which lets a caller reword it.
"""
