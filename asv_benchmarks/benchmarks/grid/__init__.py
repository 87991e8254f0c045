"""The wide grid: every op through every interface, on cases that are drawn and not chosen.

XOPS_BENCH_SEED draws another grid. A title reads "op, interface, elements dtype shape, the rest",
so `python -m asv_benchmarks.race 'grid.* nanmedian, dask, .*e6 '` picks by any of those.
"""
