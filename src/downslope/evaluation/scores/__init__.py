"""Metrics, thresholds, and what they amount to in words."""
