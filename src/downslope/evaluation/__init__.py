"""Honest splits and scores, intervals and explanations. Importing it loads no scikit-learn."""
