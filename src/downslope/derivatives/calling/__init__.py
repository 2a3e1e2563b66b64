"""Between the caller's function, points and bounds, and flat vectors of float64."""
