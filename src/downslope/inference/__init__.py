"""What a trained network predicts with, in plain NumPy. Both `network` and `export` build on it."""
