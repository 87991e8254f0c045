import threading
from collections import Counter

import cloudpickle
import dask
import dask.array as da
import numpy as np
import pytest

import xops
from tests.backends import BACKENDS
from tests.dask.watched import Watched
from xops._backends import tuning
from xops._backends.dask import recompute
from xops._backends.dask.checksum import checksum
from xops._backends.dask.graphs import Graph


@pytest.fixture(autouse=True)
def nothing_is_small(request):
    with tuning.force(**{} if "small_array" in request.node.name else {"recompute": "always"}):
        yield


def squares_about_the_total(x):
    """The sum of `(x - x.sum()) ** 2`, in two passes."""
    graph = Graph([x])
    source, indices = recompute.Source(graph, [x]), list(np.ndindex(x.numblocks))
    sums = [graph.add("sum", index, np.sum, source.block(x, index)) for index in indices]
    total = graph.tree("add", (), add, sums, fan_in=3)
    squares = [
        graph.add("square", index, square, total, source.cloned_block(x, index, 1, total))
        for index in indices
    ]
    graph.output((), add, *squares)
    return graph.array((), np.empty(()))


def add(*parts):
    return sum(parts)


def square(total, block):
    return np.sum((block - total) ** 2)


def assert_right(result, values, **options):
    assert result.compute(**options) == pytest.approx(square(values.sum(), values), rel=1e-12)


def from_delayed(stored):
    read = dask.delayed(lambda start: stored[start : start + 2], pure=False)
    return da.concatenate([da.from_delayed(read(n), (2, 6), float) for n in range(0, 80, 2)])


SOURCES = {
    "stored": lambda stored: stored.lazy((2, 6)),
    "elementwise": lambda stored: (stored.lazy((2, 6)) + 1) / 2,
    "sliced": lambda stored: stored.lazy((2, 6))[1:-1, ::2],
    "rechunked": lambda stored: stored.lazy((2, 6)).rechunk((3, 4)),
    "reshaped": lambda stored: stored.lazy((2, 6)).reshape(-1),
    "overlapping": lambda stored: stored.lazy((2, 6)).map_overlap(np.negative, 1, "none"),
    "filtered": lambda stored: (x := stored.lazy((2, 6)))[x > 9],
    "delayed": from_delayed,
}


@pytest.mark.parametrize("make", SOURCES.values(), ids=SOURCES)
def test_each_pass_reads_anew_and_holds_little(make):
    stored = Watched(80, 6)
    assert_right(
        squares_about_the_total(make(stored)), make(Watched(80, 6)).compute(), scheduler="sync"
    )
    assert stored.passes == 2
    assert stored.most_alive < 10


@pytest.mark.parametrize("read", [recompute.Source.block, recompute.Source.cloned_block])
def test_no_block_of_the_second_pass_is_read_early(read):
    stored, seen = Watched(80, 6), []
    x = stored.lazy((2, 6))
    graph = Graph([x])
    source = recompute.Source(graph, [x])
    gate = graph.add("gate", (), lambda: threading.Event().wait(0.05) or seen.extend(stored.reads))
    graph.output((), add, *(read(source, x, (n, 0), 1, gate) for n in range(40)))
    graph.array((), np.empty(())).compute(num_workers=4)
    assert (seen, stored.passes) == ([], 1)


def test_another_use_of_the_array_is_not_held_up():
    stored = Watched(80, 6)
    x = stored.lazy((2, 6))
    (x - squares_about_the_total(x)).max().compute(scheduler="sync")
    assert stored.passes == 3
    assert stored.most_alive < 10


@pytest.mark.parametrize("source", ["stored", "filtered"])
def test_a_small_array_is_read_once(source):
    stored = Watched(80, 6)
    squares_about_the_total(SOURCES[source](stored)).compute()
    assert stored.passes == 1


def test_a_small_ingredient_is_computed_once():
    stored = Watched(80, 6)
    x = stored.lazy((2, 6))
    result = squares_about_the_total(x - (x.max() + 1))
    assert_right(result, stored.values - 480, scheduler="sync")
    assert stored.passes == 3
    assert stored.most_alive < 10


def test_other_sources(tmp_path):
    stored = pytest.importorskip("zarr").create_array(tmp_path, data=np.arange(60.0), chunks=(7,))
    random = da.random.default_rng(0).random(60, chunks=7)
    for x in da.from_zarr(stored), random, random.persist(), dask.optimize(random + 1)[0]:
        assert_right(squares_about_the_total(x), x.compute())


@pytest.mark.parametrize("sent", [False, True])
def test_clones_keep_annotations_and_readable_names(sent):
    with dask.annotate(retries=3, priority=lambda key: key[1]):
        x = da.ones(8, chunks=4)
    with dask.annotate(retries=1):
        result = squares_about_the_total(x)
    layer = result.dask.layers[result.name]
    layer = cloudpickle.loads(cloudpickle.dumps(layer)) if sent else layer
    retries, priority = layer.annotations["retries"], layer.annotations["priority"]
    assert Counter((dask.utils.key_split(key), retries(key), priority(key)) for key in layer) == {
        ("ones_like", 3, 0): 1,
        ("ones_like", 3, 1): 1,
        ("read", 1, None): 2,
        ("xops-sum", 1, None): 2,
        ("xops-add", 1, None): 1,
        ("xops-square", 1, None): 2,
        ("xops", 1, None): 1,
    }


@pytest.mark.parametrize(
    "make",
    [
        lambda x: x.persist(),
        lambda x: x.persist() + 1,
        lambda x: x.rechunk((-1, 1), method="p2p") + 1,
    ],
    ids=["persisted", "from persisted", "shuffled"],
)
def test_sources_on_a_cluster(client, make):
    x = da.random.default_rng(0).random((12, 4), chunks=(3, 4))
    expected = make(x).compute()
    assert_right(squares_about_the_total(make(x)), expected)


@pytest.mark.parametrize("library", ["numpy", "cupy"])
@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64", "longdouble"])
def test_the_checksum_sees_any_one_change(library, dtype, rng):
    put = BACKENDS[library].require().put
    values = rng.integers(1, 100, 70_001).astype(dtype)
    sums = [checksum(put(values)), checksum(put(-values)), checksum(put(np.roll(values, 1)))]
    assert checksum(put(values)) == sums[0]
    for position in 0, 1, 40_000, -1:
        changed = values.copy()
        changed[position] = 0 if dtype == "uint8" else np.nextafter(values[position], 0)
        sums.append(checksum(put(changed)))
    assert len(set(sums)) == len(sums)


def test_blocks_of_unknown_size_are_not_held_for_coming_from_a_small_array():
    stored = Watched(80, 6)
    rows = da.arange(80, chunks=1)
    meta = stored.values[0, :0]
    x = rows.map_blocks(lambda row: stored[row[0]], chunks=((np.nan,) * 80,), meta=meta)
    assert xops.median(x).compute(scheduler="sync") == np.median(stored.values)
    assert stored.passes == 2
    assert stored.most_alive < 8
