"""What counts as an array, and which arrays may meet."""

import subprocess
import sys

import numpy as np
import pytest

import xops
from tests import processes
from tests.backends import BACKENDS
from xops._backends.device import context_of

VALUES = np.array([3, 1, 2], "float32")


def test_lists_join_the_library_of_the_other_arguments(backend):
    result = xops.dynamic_stitch([backend.put([1, 0], "int32"), []], [[True, False], []])
    assert context_of(result) is context_of(backend.put(VALUES))
    np.testing.assert_array_equal(backend.get(result), [False, True], strict=True)


def test_numpy_masks_move_to_the_data(backend):
    result = xops.median(backend.put(VALUES), where=np.array([False, True, True]))
    assert context_of(result) is context_of(backend.put(VALUES))
    assert backend.get(result) == 1.5


@pytest.mark.parametrize(
    ("data", "mask", "words"),
    [
        ("numpy", "strict", "array_api_strict.* numpy"),
        ("strict", "dask", "array_api_strict.* dask"),
        ("strict", "strict-device", "CPU_DEVICE.*device1"),
        ("torch", "jax", "torch.* jax"),
    ],
)
def test_other_mixes_are_refused_by_name(data, mask, words):
    x, where = BACKENDS[data].require().put(VALUES), BACKENDS[mask].require().put(VALUES > 1)
    with pytest.raises(xops.DTypeError, match=words):
        xops.median(x, where=where)


def test_numpy_data_joins_dask():
    dask = BACKENDS["dask"].require()
    assert dask.get(xops.median(VALUES, where=dask.put(VALUES > 1))) == 2.5


def test_a_memory_map_gives_a_plain_result(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(6.0).reshape(2, 3))
    result = xops.median(np.load(tmp_path / "x.npy", mmap_mode="r"), axis=1)
    assert type(result) is np.ndarray
    assert result.tolist() == [1, 4]


def test_a_list_of_arrays_loses_nothing_silently():
    dask = BACKENDS["dask"].require()
    for item in np.ma.array([1.0, 9.0], mask=[0, 1]), np.ma.masked, dask.put(VALUES):
        with dask.computing_nothing(), pytest.raises(xops.DTypeError, match="stack its items"):
            xops.median([[item, item]])


@pytest.mark.parametrize("thing", [None, {1: 2}, (n for n in range(3)), "text", object()])
def test_what_is_no_array_is_refused(thing):
    with pytest.raises(xops.DTypeError, match=r"^median: x (is of type|has dtype)"):
        xops.median(thing)


def test_integers_of_less_than_a_byte_are_refused():
    import ml_dtypes

    with pytest.raises(xops.DTypeError, match="x has dtype int4"):
        xops.median(np.array([-3, -1, 2], ml_dtypes.int4))


def test_plans_with_a_long_option_are_not_kept(rng):
    before = len(xops.get_op("quantile")._plans)
    for q in rng.random(2000), rng.random(2000).tolist():
        assert xops.quantile(VALUES, q).shape == (2000,)
    assert len(xops.get_op("quantile")._plans) == before


def test_a_ragged_list_is_refused():
    with pytest.raises(xops.ShapeError, match="x does not form an array"):
        xops.median([[1, 2], [3]])


def test_a_cached_plan_serves_only_the_same_options():
    x = np.ones((2, 2))
    assert xops.median(x, axis=1).shape == xops.median(x, axis=(1,)).shape == (2,)
    for equal_but_wrong in True, 1.0, (1.0,):
        with pytest.raises(xops.ShapeError):
            xops.median(x, axis=equal_but_wrong)
    gaps = [xops.dynamic_stitch([[1]], [[1.0]], fill_value=zero)[0] for zero in (0.0, -0.0)]
    assert np.signbit(gaps).tolist() == [False, True]


def test_import_and_small_calls_load_no_heavy_library():
    script = """
import sys, xops
xops.percentile(range(100), 30)
xops.dynamic_partition(xops.dynamic_stitch([[1, 0]], [[1.0, 2.0]]), [0, 1], 2)
xops.check_numerics([1.0])
print(*sys.modules)
"""
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "xops" in loaded
    assert not {"numba", "dask", "cupy", "scipy", "xarray", "torch", "jax"} & set(loaded)
    assert not {"astropy", "pint", "unyt", "pandas", "polars", "pyarrow"} & set(loaded)


def test_a_list_that_a_device_would_wrap_is_refused(jax):
    with pytest.raises(xops.DomainError, match=rf"data\[0\] holds {2**40}; .* int32"):
        xops.dynamic_stitch([jax.numpy.arange(2)], [[1, 2**40]])


def test_other_things_of_array_libraries(torch, jax):
    import dask

    for thing in dask.delayed(VALUES), jax.ShapeDtypeStruct((3,), "float32"), torch.float32:
        with pytest.raises(xops.DTypeError, match="it must be an array"):
            xops.median(thing)
    with pytest.raises(xops.DTypeError, match=r"x\.to_dense\(\)"):
        xops.median(torch.ones(3).to_sparse())
    assert xops.median(torch.Size([1, 2, 4])) == 2


@pytest.mark.usefixtures("jax")
def test_a_jax_result_stays_on_its_device():
    script = """
    import jax, xops
    second = jax.devices("cpu")[1]
    x = jax.device_put(x[0, :2], second)
    for result in xops.median(x), *xops.dynamic_partition(x, [1, 0], 2):
        assert result.device == second
    """
    processes.run(script, XLA_FLAGS="--xla_force_host_platform_device_count=2", JAX_PLATFORMS="cpu")


def test_a_view_that_could_never_be_read_is_refused_but_can_be_printed(capsys):
    huge = np.broadcast_to(2.0, (2**25, 2**25))
    for call in xops.median, xops.check_numerics, lambda n: xops.polygamma(n, 1.0):
        with pytest.raises(xops.DomainError, match=f"repeats its values, {2**50} in all"):
            call(huge)
    assert xops.print_variable(huge) is huge
    assert "2. 2. 2. ... 2. 2. 2." in capsys.readouterr().out


def test_masked_float16_blocks_raise_no_warning():
    da = pytest.importorskip("dask.array")
    x = np.ma.array([1, 9, 2, 4], "float16", mask=[0, 1, 0, 0])
    lazy = da.from_array(x, chunks=2)
    assert xops.median(lazy).compute() == 2
    assert xops.digamma(lazy).compute().tolist() == xops.digamma(x).tolist()
    assert xops.digamma(x).fill_value.dtype == "float16"
