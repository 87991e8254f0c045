"""Scatter and split: moving rows by index.

`portable.scatter_rows` and `portable.split_rows` define the two primitives, and `checks` what they
require. Indices and ids have any integer dtype and rank, and are taken in row-major order. Their
data's shape starts with theirs, and the rest is the shape of a *row*.

Another thread may write to an input during a call. So whatever turns an index into an address
checks that very read of it, or else reads a private copy.
"""
