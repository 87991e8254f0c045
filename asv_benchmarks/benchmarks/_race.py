"""A benchmark in which xops, its peers and the floor each run the same cases."""

import math
import os
from functools import lru_cache
from statistics import median
from time import perf_counter
from timeit import Timer

import numpy as np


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
    """How closely a peer must agree with xops for its time to count."""
    patience = math.inf
    """Seconds. A contender whose times add up to more sits out the remaining rounds."""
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
        """What to save about a case beside its times."""
        return {}

    def setup(self, case, contender):
        try:
            self.call = self.contenders[contender](*_arguments(self.cases[case]))
        except ImportError as error:
            raise NotImplementedError(str(error)) from error
        self.result = self.call()

    def time_call(self, case, contender):
        self.call()

    def wrong(self, results):
        """Of the results by contender, the names of those that are wrong."""
        ours = results["xops"]
        return [who for who, one in results.items() if who != "xops" and not self.agree(ours, one)]

    def agree(self, ours, theirs):
        """Whether a peer's result is that of xops."""
        if isinstance(ours, list):
            return all(self.agree(a, b) for a, b in zip(ours, theirs, strict=True))
        ours, theirs = np.ravel(ours), np.ravel(np.asarray(theirs))
        return np.allclose(ours, theirs, rtol=self.rtol, atol=self.rtol, equal_nan=True)


@lru_cache(maxsize=1)
def _arguments(make):
    return make()
