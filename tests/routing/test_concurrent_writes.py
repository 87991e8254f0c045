"""While another thread writes to an input, a call may give any rows or an `XopsError`.

Each case has its own process, since the failure would be a crash.
"""

import sys
import threading
from contextlib import contextmanager, suppress

import numpy as np
import pytest

import xops
from tests import processes
from tests.backends import BACKENDS
from xops._backends import tuning

ROWS = 60_000
CALLS = 25
VALUE, FILL = 7.0, -1.0


@contextmanager
def being_rewritten(*states):
    """Yield an array that another thread keeps setting to each of `states`."""
    array, done = states[0].copy(), threading.Event()

    def write():
        while not done.is_set():
            for state in states:
                array[...] = state

    writer = threading.Thread(target=write)
    writer.start()
    try:
        yield array
    finally:
        done.set()
        writer.join()


def call_during_writes(call, states):
    """Call with values that are always valid, and then with some that at times are not."""
    call(states[0])
    for extra in ([], [states[0] - 2**50, states[0] + 2**50]):
        with being_rewritten(*states, *extra) as array:
            for _ in range(CALLS):
                with suppress(xops.XopsError):
                    call(array)


def index_states():
    rng = np.random.default_rng(0)
    return [rng.permutation(ROWS), np.zeros(ROWS, int), np.arange(ROWS), np.full(ROWS, ROWS - 1)]


def id_states(count):
    return [np.arange(ROWS) % count, np.zeros(ROWS, int), np.full(ROWS, count - 1)]


def stitch_and_partition(put=np.asarray, get=np.asarray, rows=((), (33,))):
    for row in rows:
        data = put(np.full((ROWS, *row), VALUE, "float32"))

        def stitch(index, data=data):
            out = get(xops.dynamic_stitch([put(index)], [data], fill_value=FILL))
            assert ((out == VALUE) | (out == FILL)).all()

        call_during_writes(stitch, index_states())
        for count in (4, 20):

            def partition(ids, data=data, count=count):
                parts = [*map(get, xops.dynamic_partition(data, put(ids), count))]
                assert sum(map(len, parts)) == ROWS
                assert all((part == VALUE).all() for part in parts)

            call_during_writes(partition, id_states(count))


def rewrite_data():
    order = np.arange(ROWS // 10)[::-1]
    states = [np.full((len(order), 33), value, "float32") for value in (VALUE, FILL)]
    with being_rewritten(*states) as data:
        for _ in range(CALLS):
            outputs = xops.dynamic_partition(data, order % 4, 4)
            outputs.append(xops.dynamic_stitch([order], [data]))
            assert all(((out == VALUE) | (out == FILL)).all() for out in outputs)


def on_numpy():
    for route in {"jit": "never"}, {"jit": "always", "row_tiles": "tiny"}:
        with tuning.force(**route):
            stitch_and_partition()
            rewrite_data()
    spec = xops.ArraySpec((ROWS,), "float32")
    call_during_writes(lambda ids: xops.infer("dynamic_partition", spec, ids, 20), id_states(20))


def on_the_standard():
    import array_api_strict

    stitch_and_partition(array_api_strict.asarray, np.from_dlpack, rows=[()])


def on_torch_with_gradients():
    import torch

    data = torch.full((ROWS,), VALUE, requires_grad=True)

    def stitch(index):
        out = xops.dynamic_stitch([torch.from_numpy(index)], [data])
        (gradient,) = torch.autograd.grad(out.sum(), data)
        assert gradient.sum() == out.count_nonzero()

    def partition(ids):
        first, *_ = xops.dynamic_partition(data, torch.from_numpy(ids), 4)
        (gradient,) = torch.autograd.grad(first.sum(), data)
        assert gradient.sum() == len(first)

    call_during_writes(stitch, index_states())
    call_during_writes(partition, id_states(4))


def on_dask():
    import dask.array as da

    data = da.full(ROWS, VALUE, chunks=ROWS // 3)
    with tuning.force(task_bytes="0"):
        call_during_writes(lambda index: xops.dynamic_stitch([index], [data]), index_states())
        call_during_writes(lambda ids: xops.dynamic_partition(data, ids, 4), id_states(4))


def main(case):
    sys.setswitchinterval(1e-4)
    xops.set_num_threads(3)
    globals()[case]()


@pytest.mark.parametrize(
    ("case", "backend"),
    [
        ("on_numpy", "numpy"),
        ("on_the_standard", "strict"),
        ("on_torch_with_gradients", "torch"),
        ("on_dask", "dask"),
    ],
)
def test_a_writer_thread_breaks_nothing(case, backend):
    BACKENDS[backend].require()
    processes.run(f"from tests.routing.test_concurrent_writes import main; main({case!r})")
