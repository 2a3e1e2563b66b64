"""Scores of a trained model, and the HTML page that shows them."""
