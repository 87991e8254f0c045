"""The spec layer."""

import dataclasses
import pickle

import numpy as np
import pytest

import xops
from xops import ArraySpec
from xops.spec import dtypes, shapes


def test_a_spec_is_a_frozen_value():
    spec = ArraySpec([np.int64(2), None], np.dtype(">f4"))
    assert (spec.shape, spec.dtype) == ((2, None), "float32")
    assert {spec} == {ArraySpec((2, float("nan")), "f4"), pickle.loads(pickle.dumps(spec))}
    with pytest.raises(dataclasses.FrozenInstanceError):
        spec.shape = ()


@pytest.mark.parametrize("shape", [3, (-1,), (2.5,), (True,), "ab"])
def test_a_bad_shape_is_refused(shape):
    with pytest.raises(xops.ShapeError):
        ArraySpec(shape, "float32")


@pytest.mark.parametrize("dtype", ["flaot32", "f4,,", None, 3])
def test_a_bad_dtype_is_refused(dtype):
    with pytest.raises(xops.DTypeError):
        ArraySpec((), dtype)


@pytest.mark.parametrize("dtype", ["g", "M8[ns]", "U3", "S2", "O", "T", "i4,f8", "V3"])
def test_dtype_names_are_stable(dtype):
    name = dtypes.name_of(np.dtype(dtype))
    assert dtypes.name_of(name) == name


def test_broadcasting_agrees_with_numpy_and_keeps_unknown_sizes(rng):
    for _ in range(200):
        a, b = (tuple(rng.integers(0, 3, rng.integers(4)).tolist()) for _ in range(2))
        try:
            expected = np.broadcast_shapes(a, b)
        except ValueError:
            with pytest.raises(xops.ShapeError, match="do not broadcast"):
                shapes.broadcast({"a": a, "b": b})
        else:
            assert shapes.broadcast({"a": a, "b": b}) == expected
    assert shapes.broadcast({"a": (None, None, None), "b": (5, 1, None)}) == (5, None, None)


def test_ops_are_found_by_name_and_synonym():
    assert xops.get_op("polyGamma") is xops.get_op("PolyGamma") is xops.get_op("polygamma")
    assert xops.get_op("ParallelDynamicStitch").name == "dynamic_stitch"
    assert all(xops.get_op(name).function is getattr(xops, name) for name in xops.list_ops())
    with pytest.raises(xops.DomainError, match="the closest is 'percentile'"):
        xops.get_op("percentil")


def test_infer_takes_a_function_or_a_name():
    x, expected = ArraySpec((None, 4), "int8"), ArraySpec((2, None), "float64")
    assert xops.infer(xops.percentile, x, [1, 2], 1) == expected
    assert xops.infer("percentile", x, q=[1, 2], axis=-1) == expected
    with pytest.raises(xops.DTypeError, match="must be an xops function"):
        xops.infer(np.median, x)


def test_a_call_refuses_a_spec():
    with pytest.raises(xops.DTypeError, match=r"only xops\.infer takes"):
        xops.median(ArraySpec((3,), "float32"))


def test_errors_are_also_the_built_in_ones():
    assert issubclass(xops.DTypeError, TypeError)
    assert issubclass(xops.ShapeError, ValueError)
    assert issubclass(xops.DomainError, ValueError)
    assert issubclass(xops.NumericsError, FloatingPointError)
