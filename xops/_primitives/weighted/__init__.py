"""Weighted selection: the values at which a running sum of weights reaches given targets.

`portable.weighted_select` defines it. Weights are summed in `fixed_point`, and `rules` holds all
that decides a result, for the portable code and the kernels alike.
"""
