"""Scan: finding NaN and infinity.

The flags `nan` and `inf` say which values are *bad*; at least one is set. A complex value counts
for what either part is, and a masked one never counts.
"""
