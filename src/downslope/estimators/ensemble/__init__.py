"""Train a model's networks with `train`, choose between recipes, and combine them."""
