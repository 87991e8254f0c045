"""gammaln, betaln and inverse_digamma on the CPU, alone and inside a formula."""

from functools import partial

import numpy as np

import xops

from ._race import _Race, scaled


def _case(name, dtype="float64", size=2e6, low=0.5, high=30):
    def make():
        shape = 1 if name in ("gammaln", "inverse_digamma") else 2, scaled(size)
        return name, *np.random.default_rng(0).uniform(low, high, shape).astype(dtype)

    return make


def _negative_binomial(xp, k, r, *, special):
    """Return the log-probability of `k` failures before `r` successes, each of chance 1/4."""
    ways = special.gammaln(k + r) - special.gammaln(r) - special.gammaln(k + 1)
    return ways - 1.3862943611198906 * r - 0.2876820724517809 * k


def _newton(xp, y, special):
    """Invert digamma as Minka does, in five steps."""
    with np.errstate(all="ignore"):
        x = xp.where(y >= -2.22, xp.exp(y) + 0.5, -1 / (y + np.euler_gamma))
    for _ in range(5):
        x = x - (special.digamma(x) - y) / special.polygamma(1, x)
    return x


def _function(name, xp, special):
    """Return a peer's function of that name, or what its users would write."""
    if name in ("inverse_digamma", "likelihood"):
        return partial(_negative_binomial if name == "likelihood" else _newton, xp, special=special)
    if not hasattr(special, name):
        raise NotImplementedError
    return getattr(special, name)


def _xops(name, *arrays):
    if name == "likelihood":
        formula = xops.elementwise(lambda xp, k, r: _negative_binomial(xp, k, r, special=xops))
        return partial(formula, *arrays)
    return partial(getattr(xops, name), *arrays)


def _scipy(name, *arrays):
    from scipy import special

    return partial(_function(name, np, special), *arrays)


def _torch(name, *arrays):
    import torch

    return partial(_function(name, torch, torch.special), *map(torch.from_numpy, arrays))


def _jax(name, *arrays):
    import jax
    from jax.scipy import special

    if name == "inverse_digamma":  # its trigamma is ten times slower than PyTorch's
        raise NotImplementedError
    jitted = jax.jit(_function(name, jax.numpy, special))
    with jax.enable_x64():
        arrays = jax.device_put(arrays, jax.devices("cpu")[0])

    def call():
        with jax.enable_x64():
            return jitted(*arrays).block_until_ready()

    return call


class LogGamma(_Race):
    rtol = 1e-3
    long_call = 1
    patience = 1
    cases = {
        **{f"gammaln, 2e6 {t}": _case("gammaln", t) for t in ("float64", "float32")},
        **{f"betaln, 2e6 {t}": _case("betaln", t) for t in ("float64", "float32")},
        "inverse_digamma, 2e6 float64": _case("inverse_digamma", low=-5, high=5),
        "a negative-binomial likelihood as one formula, 2e6 float64": _case("likelihood"),
    }
    contenders = {
        "xops": _xops,
        "scipy": _scipy,
        "torch": _torch,
        "jax": _jax,
        "floor": lambda name, *arrays: partial(np.add, arrays[0], arrays[-1]),
    }

    def truth(self, results, name, *arrays):
        return _scipy(name, *(array.astype("float64") for array in arrays))()

    def scale(self, name, *arrays):
        """Return the size of the terms that cancel, where the truth is a plain sum of them."""
        return {"likelihood": 100, "inverse_digamma": 0}.get(name, 1)


class OtherInputs(LogGamma):
    cases = {
        "gammaln, both signs, 2e6 float64": _case("gammaln", low=-30),
        "gammaln, large x, 2e6 float64": _case("gammaln", low=1e3, high=1e9),
        "gammaln, 100 float64": _case("gammaln", size=100),
        "betaln, 100 float64": _case("betaln", size=100),
    }
