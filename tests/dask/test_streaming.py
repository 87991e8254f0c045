"""Large arrays that have other uses beside an op: equal reads, bounded memory, one print."""

from collections import Counter
from io import BytesIO
from types import SimpleNamespace

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xops
from tests.backends import import_netcdf4
from tests.dask.helpers import most_held
from xops._backends import tuning
from xops._backends.dask.checksum import fingerprint

VALUES = np.random.default_rng(0).random((160, 480)).astype("float32")
CHUNKS = 4, 480
BACKWARDS = np.arange(len(VALUES))[::-1]


def percentile(strategy, x, q, axis=None):
    with tuning.force(dask_select=strategy):
        return xops.percentile(x, q, axis)


def reverse(x, **options):
    return xops.dynamic_stitch([da.from_array(BACKWARDS, CHUNKS[0])], [x], **options)


# Each counts the values on which an op and another use of its source disagree.
DISAGREEMENTS = {
    "radix": lambda x: (x > percentile("radix", x, 100)).sum(),
    "top-k": lambda x: (x > percentile("top-k", x, 100, 0)).sum(),
    "transpose": lambda x: (percentile("transpose", x, 100, 0) < x).sum(),
    "an ancestor": lambda x: (x * 2 > percentile("top-k", x + x, 100, 0)).sum(),
    "side by side": lambda x: (x.max(0) != percentile("top-k", x, 100, 0)).sum(),
    "two ops": lambda x: (
        percentile("top-k", x, 100, 0) != -percentile("transpose", -x, 0, 0)
    ).sum(),
    "nested": lambda x: abs(percentile("top-k", x - percentile("top-k", x, 100, 0), 100, 0)).sum(),
    "stitch": lambda x: (reverse(x, size=len(x)) != x[::-1]).sum(),
}


@pytest.fixture(autouse=True)
def as_if_large(force, tmp_path):
    force(recompute="always")
    with dask.config.set({"xops.memory-limit": 40_000, "temporary-directory": str(tmp_path)}):
        yield


@pytest.fixture
def stored(request, tmp_path):
    """`VALUES` from a file, under a name that is new each time. By default it is Zarr."""
    if getattr(request, "param", "zarr") == "zarr":
        zarr = pytest.importorskip("zarr")
        yield da.from_zarr(
            zarr.create_array(tmp_path / "x", data=VALUES, chunks=(40, 480)), chunks=CHUNKS
        )
        return
    import_netcdf4()
    xr.Dataset({"v": (("t", "x"), VALUES)}).to_netcdf(tmp_path / "x.nc")
    with xr.open_dataset(tmp_path / "x.nc", chunks={"t": CHUNKS[0]}) as dataset:
        yield dataset.v.data


def with_noise(x):
    return x.map_blocks(lambda block: block + np.random.default_rng().random(block.shape, "f4"))


@pytest.mark.parametrize("stored", ["zarr", "netcdf"], indirect=True)
@pytest.mark.parametrize("case", DISAGREEMENTS)
def test_a_source_that_repeats_is_streamed(stored, case):
    disagreements = DISAGREEMENTS[case](stored)
    assert disagreements.compute() == 0
    if case not in ("radix", "stitch"):  # histograms outweigh this data; a reversal holds it
        assert most_held(disagreements) < VALUES.nbytes / 3


@pytest.mark.parametrize("case", DISAGREEMENTS)
def test_a_source_that_does_not_repeat_is_refused(stored, case):
    with pytest.raises(xops.DomainError, match=r"^(percentile|dynamic_stitch): .*persist\(\)"):
        DISAGREEMENTS[case](with_noise(stored)).compute()


@pytest.mark.parametrize("case", ["top-k", "transpose", "two ops"])
def test_the_advice_works(case):
    x = with_noise(da.from_array(VALUES, CHUNKS))
    assert DISAGREEMENTS[case](x.persist()).compute() == 0


@pytest.mark.parametrize("strategy", ["top-k", "transpose"])
def test_a_source_that_is_read_once_need_not_repeat(strategy):
    greatest = percentile(strategy, with_noise(da.zeros_like(VALUES, chunks=CHUNKS)), 100, 0)
    assert (greatest.compute() > 0.9).all()


@pytest.mark.parametrize("case", ["top-k", "transpose", "stitch"])
def test_a_cluster_reads_once_for_all_uses(client, case):
    assert DISAGREEMENTS[case](with_noise(da.from_array(VALUES, (40, 480)))).compute() == 0


@pytest.mark.parametrize("options", [{"optimize_graph": False}, {"callbacks": []}], ids=str)
def test_no_way_to_compute_gives_a_wrong_value(options):
    disagreements = DISAGREEMENTS["top-k"](with_noise(da.from_array(VALUES, CHUNKS)))
    try:
        assert disagreements.compute(**options) == 0
    except xops.DomainError:
        assert "optimize_graph" in options


def test_a_source_and_its_percentile_are_persisted_alike():
    x = with_noise(da.from_array(VALUES, CHUNKS))
    x, greatest = dask.persist(x, percentile("top-k", x, 100, 0))
    np.testing.assert_array_equal(x.max(0).compute(), greatest.compute())


def test_a_persisted_source_is_compared_though_its_other_use_repeats():
    x = with_noise(da.from_array(VALUES, CHUNKS))
    valid = ~da.isnan(x)
    with pytest.raises(xops.DomainError, match=r"persist\(\)"):
        dask.persist(x, valid.sum(), xops.percentile(x, 100, 0, where=valid))


def uses_of_samples(wrap, unwrap, seeded):
    """Count disagreements where the op and the user each take the values out of a loaded object."""

    def load(number):
        rng = np.random.default_rng(number if seeded else None)
        return wrap(rng.integers(0, 256, CHUNKS, "uint8"))

    def array(take):
        parts = (dask.delayed(take)(sample) for sample in samples)
        return da.concatenate([da.from_delayed(part, CHUNKS, "uint8") for part in parts])

    samples = [dask.delayed(load)(number) for number in range(40)]
    return (array(unwrap).max(0) != percentile("top-k", array(unwrap), 100, 0)).sum()


def image(values):
    return pytest.importorskip("PIL.Image").fromarray(values)


def tensor(values):
    return pytest.importorskip("torch").from_numpy(values)


def masked(values):
    return pytest.importorskip("astropy.utils.masked").Masked(values * 0 + 1, values > 1)


COMPARED = {
    "image": (image, np.asarray),
    "tensor": (tensor, np.asarray),
    "dict": (lambda values: {"x": tensor(values), "label": None}, lambda d: np.asarray(d["x"])),
    "mask": (masked, lambda array: array.filled(0)),
}
NOT_COMPARED = {
    "object": (lambda values: SimpleNamespace(x=values), lambda sample: sample.x),
    "file": (lambda values: [BytesIO(values)], lambda f: np.uint8(f[0].getbuffer()).reshape(4, -1)),
    "gradient": (
        lambda values: tensor(values).float().requires_grad_(),
        lambda sample: sample.byte().numpy(),
    ),
}


@pytest.mark.parametrize("kind", COMPARED)
def test_uses_that_part_at_another_librarys_object_are_compared(kind):
    repeating = uses_of_samples(*COMPARED[kind], seeded=True)
    assert repeating.compute() == 0
    with pytest.raises(xops.DomainError, match=r"persist\(\)"):
        uses_of_samples(*COMPARED[kind], seeded=False).compute()


@pytest.mark.parametrize("scheduler", ["sync", "threads"])
@pytest.mark.parametrize("kind", NOT_COMPARED)
def test_uses_share_an_object_that_cannot_be_compared(kind, scheduler):
    assert uses_of_samples(*NOT_COMPARED[kind], seeded=False).compute(scheduler=scheduler) == 0


def test_a_store_that_is_written_meanwhile_is_refused(tmp_path):
    store = pytest.importorskip("zarr").create_array(tmp_path / "x", data=VALUES, chunks=(40, 480))
    x = da.from_zarr(store)

    def overwrite(block):
        store[...] = VALUES + 1
        return block

    greatest = percentile("top-k", x, 100, 0).map_blocks(overwrite, meta=VALUES[0, :0])
    with pytest.raises(xops.DomainError, match=r"persist\(\)"):
        (x > greatest).sum().compute(scheduler="sync")


def test_an_empty_template_may_have_other_uses():
    template = da.empty(VALUES.shape, chunks=CHUNKS)
    ones, twos = (template.map_blocks(np.full_like, fill_value=value) for value in (1, 2))
    assert (twos - percentile("top-k", ones, 100, 0)).min().compute() == 1


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("case", ["radix", "top-k", "transpose", "stitch"])
def test_a_print_upstream_prints_once(stored, case, on_device, capsys):
    x = xops.print_variable(stored.rechunk(80), "marker", on_device=on_device)
    assert DISAGREEMENTS[case](x).compute(scheduler="sync") == 0
    assert capsys.readouterr().out.count("marker") == (x.npartitions if on_device else 1)


def test_a_small_ingredient_that_does_not_repeat_is_drawn_once():
    draws = Counter()

    def draw(block):
        draws.update(["offset"])
        return block + np.random.default_rng().random()

    offset = da.zeros(1, dtype="float32").map_blocks(draw, meta=VALUES[0, :0])
    assert DISAGREEMENTS["radix"](da.from_array(VALUES, CHUNKS) + offset).compute() == 0
    assert draws["offset"] == 1


@pytest.mark.parametrize(
    "wrap",
    [
        lambda values: values.T,
        lambda values: values * 1j,
        lambda values: values.astype("longdouble"),
        lambda values: values.astype("M8[s]"),
        lambda values: values.astype(str),
        lambda values: values.astype("i1,f8"),
        lambda values: np.ma.masked_equal(values, 0),
        lambda values: {"parts": [values.sum(), None]},
        lambda values: values.tolist(),
        pd.DataFrame,
    ],
)
def test_fingerprints_tell_results_apart(wrap):
    values = np.arange(6).reshape(2, 3)
    assert fingerprint(wrap(values)) == fingerprint(wrap(values.copy()))
    assert fingerprint(wrap(values)) != fingerprint(wrap(values % 5))


def test_a_fingerprint_ignores_what_lies_under_a_mask():
    first, second = (np.ma.array([1, hidden], mask=[0, 1]) for hidden in (2, 3))
    assert fingerprint(first) == fingerprint(second)
