"""A benchmark in which xops, its peers and the floor each run the same cases."""

import math
import os
from functools import lru_cache
from statistics import median
from time import perf_counter
from timeit import Timer

import numpy as np

ULPS = 256
"""The most that xops may be off, which covers the rounding of the truth itself."""


def scaled(size, tiny=40):
    """`size`, or at most `tiny` where XOPS_BENCH_TINY asks only whether a benchmark runs."""
    return min(int(size), tiny) if os.environ.get("XOPS_BENCH_TINY") else int(size)


def seconds(call, least=0.02):
    """The median time of `call`, repeated for at least `least` seconds.

    Short calls run in batches of about 0.1 ms, so that reading the clock does not show. As in asv
    the garbage collector is off: with the peers loaded, one collection takes up to a second.
    """
    timer = Timer(call)
    times, batch, end = [], 1, perf_counter() + least
    while not times or perf_counter() < end:
        times.append(timer.timeit(batch) / batch)
        batch = math.ceil(1e-4 / max(times[-1], 1e-7))
    return median(times)


class _Race:
    """Subclasses give two tables, and asv times every pair from them.

    `cases` maps a title to a function that makes a tuple of arguments. `contenders` maps a name to
    a function that takes those, does what is not to be timed (imports, conversions), and returns
    the call to time. It raises NotImplementedError for a case that it cannot do. The contender
    "floor" is no peer: it reads or copies the data once.
    """

    param_names = ("case", "contender")
    timeout = 600
    rounds = 1
    cases: dict
    contenders: dict
    rtol = 1e-5
    """How closely a peer must agree with the truth for its time to count."""
    patience = math.inf
    """Seconds. A contender whose times add up to more sits out the remaining rounds."""
    long_call = math.inf
    """Seconds. A first call that takes longer counts as a round, and not just as a warm-up."""
    warm_up_seconds = 0
    seconds = staticmethod(seconds)

    def __init_subclass__(cls):
        if hasattr(cls, "cases"):
            cls.params = (list(cls.cases), list(cls.contenders))

    @classmethod
    def entrants(cls, case):
        """The names of the contenders to try on a case."""
        return list(cls.contenders)

    @classmethod
    def facts(cls, case):
        """Return what to save about a case beside its times, such as xops's "peak_bytes"."""
        return {}

    def setup(self, case, contender):
        try:
            self.arguments = _arguments(self.cases[case])
            self.call = self.contenders[contender](*self.arguments)
        except ImportError as error:
            raise NotImplementedError(str(error)) from error
        start = perf_counter()
        self.result = self.call()
        self.warm_up_seconds = perf_counter() - start

    def time_call(self, case, contender):
        self.call()

    def wrong(self, results):
        """Return the names of the contenders whose results are wrong, be it xops or a peer."""
        expected = self.truth(results, *self.arguments)
        return [
            name
            for name, result in results.items()
            if not self.is_right(result, expected, strictly=name == "xops")
        ]

    def truth(self, results, *arguments):
        """Return the right result, from outside xops: by default that of the first peer."""
        return next(result for name, result in results.items() if name != "xops")

    def scale(self, *arguments):
        """Return the magnitude below which errors are absolute, as they are near a root."""
        return 1

    def is_right(self, result, expected, strictly):
        """Return whether `result` is within `rtol` of the truth, or if `strictly` within ulps."""
        if isinstance(expected, list):
            pairs = zip(result, expected, strict=True)
            return all(self.is_right(*pair, strictly) for pair in pairs)
        result, expected = np.ravel(np.asarray(result)), np.ravel(np.asarray(expected))
        rtol = self.rtol
        if strictly:
            rtol = ULPS * np.finfo(result.dtype).eps if result.dtype.kind == "f" else 0
            rtol = min(max(rtol, ULPS * np.finfo(float).eps), self.rtol)
        atol = rtol * self.scale(*self.arguments)
        return result.size == expected.size and np.allclose(result, expected, rtol, atol, True)


@lru_cache(maxsize=1)
def _arguments(make):
    return make()
