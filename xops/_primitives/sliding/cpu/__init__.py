"""Sliding selection in NumPy arrays."""
