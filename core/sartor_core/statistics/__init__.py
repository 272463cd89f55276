"""Measures of a model's quality, and of change in its input."""
