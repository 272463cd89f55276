"""Finds wrong labels, duplicates and unreadable files in a data set."""
