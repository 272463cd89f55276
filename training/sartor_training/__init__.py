"""Fits models and writes model files."""
