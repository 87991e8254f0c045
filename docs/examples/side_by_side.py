"""What the recipes share: a size option, and timing two ways to the same result."""

import argparse
import time

import numpy as np


def size_option(description, meaning, default):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--size", type=int, default=default, help=f"{meaning} ({default})")
    return parser.parse_args().size


def compare(ours, usual, peer, rtol=1e-6):
    """Run both twice, so that neither is timed while it compiles, and check that they agree."""
    results, seconds = [], []
    for work in ours, usual:
        work()
        start = time.perf_counter()
        results.append(work())
        seconds.append(time.perf_counter() - start)
    np.testing.assert_allclose(*results, rtol=rtol)
    print(f"xops {seconds[0]:.3f} s, {peer} {seconds[1]:.3f} s: {seconds[1] / seconds[0]:.1f}x")
    print("The results agree")
