"""Percentiles inside `jax.jit`, beside JAX's own."""

import numpy as np

import xops

from ._race import _Race, scaled


def _case(shape, q, axis=None, traced=False):
    def make():
        x = np.random.default_rng(0).normal(size=[*map(scaled, shape)]).astype("float32")
        return x, np.float32(q), axis, traced

    return make


def _jitted(percentile, x, q, axis, traced):
    import jax

    function = jax.jit(lambda x, given: percentile(x, given if traced else q, axis))
    arguments = jax.device_put((x, q))
    compiled = function.lower(*arguments).compile()
    return lambda: compiled(*arguments).block_until_ready()


def _jax(*arguments):
    import jax.numpy as jnp

    return _jitted(jnp.percentile, *arguments)


class PercentileInJit(_Race):
    cases = {
        "1e6 float32 in jax.jit, one q": _case([1e6], 90),
        "1e6 float32 in jax.jit, three traced q": _case([1e6], [5, 50, 95], traced=True),
        "1e6 float32 in jax.jit, 101 q": _case([1e6], range(101)),
        "float32 (1000, 1000) in jax.jit, axis 1": _case([1000, 1000], 90, axis=1),
    }
    contenders = {"xops": lambda *arguments: _jitted(xops.percentile, *arguments), "JAX": _jax}
    rtol = 1e-3  # JAX works out ranks in float32

    def truth(self, results, x, q, axis, traced):
        return np.percentile(x.astype(float), q.astype(float), axis)
