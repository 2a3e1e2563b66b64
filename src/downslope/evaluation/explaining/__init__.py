"""Each column's contribution to a prediction."""
