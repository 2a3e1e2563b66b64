"""All that the commands decide: what to read, how to split it, what to fit and how to score it."""
