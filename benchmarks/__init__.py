"""Measurements of speed and memory. They need Linux and at least two cores."""
