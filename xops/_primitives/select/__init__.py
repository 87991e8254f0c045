"""Selection: the values that stand at given ranks in each lane.

A *lane* is the set of values that one result reduces; it has nothing to do with SIMD lanes.
`portable.select` defines selection, and `reduction` is how ops use it.
"""
