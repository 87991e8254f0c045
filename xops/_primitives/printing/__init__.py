"""Printing: an array's text as NumPy lays it out, written from the host or from a device."""
