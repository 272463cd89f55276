"""Turns any layout of image files into one table: path, label, group and split."""
