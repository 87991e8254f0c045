"""Prints on a GPU."""
