"""Ops inside torch.compile, and a training step of a mixture of experts, beside PyTorch's own."""

import os

import numpy as np

import xops

from ._race import _Race, scaled

EXPERTS, CHOSEN, WIDTH, HIDDEN = 8, 2, 128, 512


def _compiled(function):
    import torch

    # Inductor takes many seconds, which a run that only tries the benchmark need not spend.
    backend = "aot_eager" if os.environ.get("XOPS_BENCH_TINY") else "inductor"
    return torch.compile(function, fullgraph=True, dynamic=False, backend=backend)


def _percentile():
    x = np.random.default_rng(0).standard_normal(scaled(1e6), np.float32)
    return (lambda x: xops.quantile(x, 0.75)), (lambda x: x.quantile(0.75)), [x]


def _digamma():
    x = np.random.default_rng(0).uniform(2, 30, scaled(1e6)).astype(np.float32)
    return xops.digamma, (lambda x: x.digamma()), [x]


def _stitch():
    rng = np.random.default_rng(0)
    rows = scaled(1e6 / 16)
    indices = np.array_split(rng.permutation(rows), 4)
    parts = [rng.standard_normal((len(index), 16), np.float32) for index in indices]

    def assign(*tensors):
        out = tensors[4].new_zeros((rows, 16))
        for index, part in zip(tensors[:4], tensors[4:], strict=True):
            out[index] = part
        return out

    def stitch(*tensors):
        return xops.dynamic_stitch(tensors[:4], tensors[4:], size=rows)

    return stitch, assign, [*indices, *parts]


def _contender(uses_xops, wrap):
    def prepare(with_xops, with_torch, arrays):
        import torch

        function = wrap(with_xops if uses_xops else with_torch)
        tensors = [torch.from_numpy(array) for array in arrays]
        return lambda: function(*tensors)

    return prepare


class Compiled(_Race):
    cases = {
        "quantile of 1e6 float32, compiled": _percentile,
        "digamma of 1e6 float32, compiled": _digamma,
        "stitch of 62,500 rows of 16, compiled": _stitch,
    }
    contenders = {
        "xops": _contender(True, _compiled),
        "torch": _contender(False, lambda function: function),
        "torch.compile": _contender(False, _compiled),
    }


def _feed_forward(tokens, expert):
    return (tokens @ expert[0]).tanh() @ expert[1].T


def _experts_with_xops(tokens, router, experts):
    import torch

    scores, chosen = xops.top_k(tokens @ router, CHOSEN)
    slots = torch.arange(chosen.numel()).reshape(chosen.shape)
    copies = tokens[:, None].expand(-1, CHOSEN, -1)
    inputs = xops.dynamic_partition(copies, chosen, EXPERTS)
    places = xops.dynamic_partition(slots, chosen, EXPERTS)
    outputs = [_feed_forward(part, expert) for part, expert in zip(inputs, experts, strict=True)]
    merged = xops.dynamic_stitch(places, outputs, size=chosen.numel())
    return (scores.softmax(-1)[..., None] * merged.reshape(copies.shape)).sum(1)


def _experts_with_torch(tokens, router, experts):
    import torch

    scores, chosen = (tokens @ router).topk(CHOSEN)
    shares, out = scores.softmax(-1), torch.zeros_like(tokens)
    for number, expert in enumerate(experts):
        token, slot = torch.where(chosen == number)
        out.index_add_(0, token, shares[token, slot, None] * _feed_forward(tokens[token], expert))
    return out


def _layer(tokens):
    def make():
        rng = np.random.default_rng(0)
        shapes = (scaled(tokens), WIDTH), (WIDTH, EXPERTS), *[(WIDTH, HIDDEN)] * (2 * EXPERTS)
        return tuple(rng.standard_normal(shape, np.float32) / WIDTH**0.5 for shape in shapes)

    return make


def _training_step(layer, wrap):
    def prepare(*arrays):
        import torch

        tokens, router, *weights = leaves = [torch.tensor(x, requires_grad=True) for x in arrays]
        experts = list(zip(weights[::2], weights[1::2], strict=True))
        forward = wrap(layer)
        return lambda: torch.autograd.grad(forward(tokens, router, experts).sum(), leaves)[0]

    return prepare


class Experts(_Race):
    """The forward and backward pass. The result is the tokens' gradient."""

    cases = {f"2 of 8 experts, {n:,} tokens of 128, compiled": _layer(n) for n in (1024, 8192)}
    rtol = 1e-4

    def is_right(self, result, expected, strictly):
        """Allow xops too the error of sums in another order, since PyTorch does the arithmetic."""
        return super().is_right(result, expected, strictly=False)

    contenders = {
        "xops": _training_step(_experts_with_xops, _compiled),
        "torch": _training_step(_experts_with_torch, lambda function: function),
        "torch.compile": _training_step(_experts_with_torch, _compiled),
    }
