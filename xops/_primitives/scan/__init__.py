"""Scan: finding NaN, infinity and values out of range, and summarizing the others.

`Criteria` say which values are *bad*. A complex value counts for what either part is. One that is
masked, or that `where` excludes, never counts.
"""
