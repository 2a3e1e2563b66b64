"""The steps of many small least-squares problems at once, compiled."""
