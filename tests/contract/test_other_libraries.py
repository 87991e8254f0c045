"""On a library with a part of the standard, every op is right or names what the library lacks."""

import re

import numpy as np
import pytest

import xops
from tests.contract.advice import follow_advice
from tests.contract.libraries import LIBRARIES, documented, is_refusal, run_onnx, support
from tests.contract.samples import collect

IN_VALUES = [sample for sample in collect("BAD") if sample.in_values]
PERCENTILES = ["percentile", "quantile", "median", "nanpercentile", "nanquantile", "nanmedian"]
VALUES = np.float32([[3, 1, 2], [4, np.nan, 8]])


@pytest.fixture(params=LIBRARIES)
def library(request):
    return LIBRARIES[request.param].require()


@pytest.fixture
def mx():
    LIBRARIES["mlx"].require()
    return pytest.importorskip("mlx.core")


@pytest.fixture
def ndonnx():
    LIBRARIES["ndonnx"].require()
    return pytest.importorskip("ndonnx")


@pytest.mark.parametrize("op", xops.list_ops())
def test_an_op_runs_where_the_manual_says(library, op):
    cell = support(library, op)
    rewrite = f"if that is right, run: python -m tests.contract.libraries {op}"
    assert cell == documented().get((op, library.name)), rewrite


@pytest.mark.parametrize("name", ["marray", "mlx", "ndonnx"])
def test_percentiles_and_checks_run(name):
    assert {documented()[op, name] for op in [*PERCENTILES, "check_numerics"]} == {"yes"}


@pytest.mark.parametrize("op", sorted({sample.op for sample in IN_VALUES}))
def test_bad_values_never_pass(library, op):
    samples = [sample for sample in IN_VALUES if sample.op == op and library.takes(sample)]
    if library.name == "marray":  # it masks an empty lane
        samples = [sample for sample in samples if not re.search("fill_value|no NaN", sample.match)]
    for sample in samples[:1] if library.slow else samples:
        arguments = sample.with_arrays(library.put)
        with library.computing_nothing(), pytest.raises(xops.XopsError) as caught:
            sample.function(**arguments)
        if not is_refusal(library, caught.value):
            assert isinstance(caught.value, sample.error)
            caught.match(sample.match)


def test_a_failure_inside_a_library_is_named_but_one_in_a_formula_is_left_alone(ndonnx):
    x = ndonnx.asarray(VALUES)
    with pytest.raises(xops.DTypeError, match=r"^digamma: ndonnx cannot run signbit"):
        xops.digamma(x)
    with pytest.raises(ValueError, match="a typo"):
        xops.elementwise(lambda xp, x: x + float("a typo"))(x)


def test_the_nulls_of_ndonnx_are_refused_with_advice_that_works(ndonnx):
    x = ndonnx.asarray(np.ma.MaskedArray([1.0, 900, 4], [False, True, False]))
    for function in xops.check_numerics, xops.digamma, xops.print_variable:
        with pytest.raises(xops.DTypeError, match="whose nulls would be lost"):
            function(x)
    result, (_,) = follow_advice(xops.nanmedian, {"x": x}, ndonnx=ndonnx, fill_value=np.nan)
    assert result.unwrap_numpy() == 2.5


def test_uint64_is_exact_or_refused(mx, ndonnx):
    x, lowest = np.uint64([2**64 - 1, 2**63 + 1, 3]), {"q": 0, "method": "lower"}
    assert xops.quantile(mx.array(x), where=x > 3, **lowest).item() == 2**63 + 1
    result, (_,) = follow_advice(xops.median, {"x": ndonnx.asarray(x[2:])}, ndonnx=ndonnx)
    assert result.unwrap_numpy() == 3


def test_weights_are_summed_exactly_on_ndonnx(ndonnx, rng):
    x, weights = rng.normal(size=(2, 16, 301))
    x[:, 0], options = np.nan, {"weights": abs(weights), "method": "inverted_cdf"}
    greatest = xops.nanquantile(ndonnx.asarray(x), 1, axis=1, **options)
    np.testing.assert_array_equal(greatest.unwrap_numpy(), np.nanmax(x, axis=1))


def test_only_elementwise_ops_take_a_dynamic_batch(ndonnx):
    x = ndonnx.argument(shape=("batch", 3), dtype=ndonnx.float32)
    with pytest.raises(xops.DTypeError, match="ndonnx has no sizes for x"):
        xops.median(x, axis=1)
    doubled = xops.elementwise(lambda xp, x: x + x)(x)
    np.testing.assert_array_equal(run_onnx(doubled, [(x, VALUES)]), 2 * VALUES)


def test_a_marray_of_another_library_is_refused():
    import array_api_strict
    import marray

    xp = marray.masked_namespace(array_api_strict)
    x = xp.asarray([1.0, 900.0], mask=array_api_strict.asarray([False, True]))
    with pytest.raises(xops.DTypeError, match="x is a marray of array_api_strict arrays"):
        xops.median(x)


def test_mlx_transforms_the_calls_that_need_no_values(mx):
    x = mx.array(VALUES)
    assert mx.vmap(xops.nanmedian)(x).tolist() == [2, 6]
    assert mx.grad(xops.median)(x[0]).tolist() == [0, 0, 1]
    np.testing.assert_allclose(mx.vmap(xops.digamma)(x), xops.digamma(VALUES), rtol=1e-6)
    with pytest.raises(xops.DTypeError, match="mlx cannot run eval"):
        mx.vmap(xops.check_numerics)(x)


def test_mlx_takes_bfloat16_and_its_own_arrays_as_options(mx):
    x = mx.array(VALUES).astype(mx.bfloat16)
    result = xops.nanquantile(x, mx.array([0.0, 0.5]), axis=1)
    assert (result.dtype, result.tolist()) == (mx.bfloat16, [[1, 4], [2, 6]])
    with pytest.raises(xops.NumericsError, match=r"1 NaN in bfloat16 .* at \(1, 1\)"):
        xops.check_numerics(x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n", [0, 1, 6, 40])
def test_polygamma_keeps_its_error_bound_on_mlx(mx, n, dtype, rng):
    from scipy import special

    x = rng.uniform(8, 60, 500).astype(dtype)
    result = xops.polygamma(n, LIBRARIES["mlx"].put(x))
    bound = (8 + 2 * n) * np.finfo(dtype).eps
    np.testing.assert_allclose(result, special.polygamma(n, x.astype("float64")), rtol=bound)


def test_inverse_digamma_keeps_its_error_bound_on_mlx(mx):
    y = np.linspace(0, 88.7, 500, dtype="float32")
    error = np.array(xops.inverse_digamma(mx.array(y))) / xops.inverse_digamma(np.float64(y)) - 1
    assert np.all(abs(error) <= (8 + 2 * y) * np.finfo("float32").eps)
