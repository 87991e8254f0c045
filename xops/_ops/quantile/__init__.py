"""Exact percentiles, quantiles and medians."""
