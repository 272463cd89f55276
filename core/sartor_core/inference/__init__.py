"""Runs a model: pixels or image files in, answers out."""
