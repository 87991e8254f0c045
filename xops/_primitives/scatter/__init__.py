"""Scatter and split: moving rows by index."""
