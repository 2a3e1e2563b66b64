"""A negative log-likelihood as a criterion: its differences, and the steps that they give."""
