"""Tap: handing an array on unchanged, once a function has seen its values."""
