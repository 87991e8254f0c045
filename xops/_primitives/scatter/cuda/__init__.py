"""Scatter and split on a GPU."""
