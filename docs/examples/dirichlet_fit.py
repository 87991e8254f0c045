"""Maximum-likelihood Dirichlet parameters by Newton's method, for many groups at once."""

import numpy as np
from scipy import special
from side_by_side import compare, size_option

import xops


def fit(mean_log, alpha, ops=xops, steps=8):
    """Improve `alpha`, given the mean log of the shares. The last axis is the categories.

    The Hessian is a diagonal plus a constant, so a step needs no matrix (Sherman-Morrison).
    """
    for _ in range(steps):
        total = alpha.sum(-1, keepdims=True)
        gradient = ops.digamma(total) - ops.digamma(alpha) + mean_log
        inverse = 1 / ops.polygamma(1, alpha)
        coupling = 1 / ops.polygamma(1, total) - inverse.sum(-1, keepdims=True)
        step = (gradient + (gradient * inverse).sum(-1, keepdims=True) / coupling) * inverse
        alpha = np.maximum(alpha + step, alpha / 4)  # a full step may overshoot zero
    return alpha


def summarize(shares):
    """From (sample, ..., category) shares: their mean log, and a first guess from the moments."""
    mean = shares.mean(0)
    total = (mean * (1 - mean)).sum(-1, keepdims=True) / shares.var(0).sum(-1, keepdims=True) - 1
    return np.log(shares).mean(0), mean * total


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    truth = rng.uniform(0.5, 8, (size_option(__doc__, "groups to fit", 20_000), 20))
    draws = rng.gamma(truth, size=(30, *truth.shape))
    summary = summarize(draws / draws.sum(-1, keepdims=True))
    compare(lambda: fit(*summary), lambda: fit(*summary, special), "SciPy")
    error = xops.median(abs(fit(*summary) / truth - 1))
    print(f"Median error against the true parameters: {error:.0%}")
