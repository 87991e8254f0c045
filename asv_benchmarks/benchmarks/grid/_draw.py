"""Seeded draws that cover each factor evenly."""

import os
import random

SEED = int(os.environ.get("XOPS_BENCH_SEED", "0"))
SMALLEST, LARGEST = 100, 10**7
HUGE = 10**8
"""Too slow for more than a case or two in each family."""


class Dealer:
    """Deals each factor from a shuffled deck, so that no value comes twice before all came once."""

    def __init__(self, family):
        self.random, self.decks = random.Random(f"{family} {SEED}"), {}

    def __call__(self, factor, choices):
        deck = self.decks.setdefault((factor, tuple(choices)), [])
        if not deck:
            deck += self.random.sample(list(choices), len(choices))
        return deck.pop()

    def between(self, factor, low, high, strata=6):
        """A whole number of two significant digits, evenly spread on a logarithmic scale."""
        # Half of the end strata's draws are the ends themselves, which chance would never hit.
        share = (self(factor, range(strata)) + self.random.random() - 0.5) / (strata - 1)
        return min(max(round(float(f"{low * (high / low) ** share:.2g}")), low), max(high, low))

    def sizes(self, count):
        """One size from each of `count` equal stretches of the logarithmic scale."""
        shares = ((stratum + self.random.random()) / count for stratum in range(count))
        return [round(float(f"{SMALLEST * (LARGEST / SMALLEST) ** one:.2g}")) for one in shares]
