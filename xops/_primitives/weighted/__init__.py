"""Weighted selection: the values at which a running sum of weights reaches given targets."""
