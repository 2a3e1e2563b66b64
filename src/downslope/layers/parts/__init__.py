"""What several kinds of layer share, and the fast way to a 3 × 3 convolution."""
