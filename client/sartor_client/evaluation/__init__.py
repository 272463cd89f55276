"""Measuring and comparing models, and showing the figures."""
