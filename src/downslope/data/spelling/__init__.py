"""What the text of one cell means. Plain Python, so that every source shares it."""
