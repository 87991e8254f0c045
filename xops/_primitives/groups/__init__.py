"""Selection within groups: the values of a lane that share an id.

`portable.select_groups` defines it, and `reduction.reduce_groups` applies a `Reduction` with it.
"""
