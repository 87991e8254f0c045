"""What holds for every op on every backend."""

import pickle

import numpy as np
import pytest

import xops
from tests.contract.samples import assert_right, collect, listed
from xops._backends.device import context_of
from xops._core.specs import spec_of
from xops.spec.shapes import agree

GOOD, BAD = collect("GOOD"), collect("BAD")


@pytest.mark.parametrize("name", xops.list_ops())
def test_every_op_has_samples(name):
    assert name in {sample.op for sample in GOOD}
    assert name in {sample.op for sample in BAD}


@pytest.mark.parametrize("sample", GOOD, ids=str)
def test_good_call(backend, sample):
    moved = []

    def move(array):
        moved.append((array, backend.put(array)))
        return moved[-1][1]

    arguments = sample.with_arrays(move)
    with backend.computing_nothing():
        result = sample.function(**arguments)
        inferred = xops.infer(sample.op, **arguments)
    ctx = context_of(moved[0][1])
    assert_right(backend.get(result), sample, ctx.canonicalize_dtype)
    for part, spec in zip(listed(result), listed(inferred), strict=True):
        assert context_of(part) is ctx
        assert spec_of(part) == spec
        if backend.lazy:
            assert context_of(part.compute()) is context_of(moved[0][1]._meta)
    for before, after in moved:
        np.testing.assert_array_equal(backend.get(after), before)


@pytest.mark.parametrize("sample", GOOD, ids=str)
def test_specs_alone_give_the_shape_and_dtype(sample):
    inferred = xops.infer(sample.op, **sample.with_arrays(spec_of))
    for spec, expected in zip(listed(inferred), listed(sample.expected), strict=True):
        assert spec.dtype == spec_of(np.asarray(expected)).dtype
        assert agree(spec.shape, np.shape(expected))


def strided(array):
    return np.stack([array, array], axis=-1)[..., 0]


def reversed_in_memory(array):
    return np.flip(np.flip(array).copy()) if array.ndim else array


def big_endian(array):
    return array.astype(array.dtype.newbyteorder(">")) if array.dtype.kind != "T" else array


def fortran(array):
    return np.array(array, order="F")


def misaligned(array):
    if array.dtype.hasobject or array.dtype.kind == "T":
        return array
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize("layout", [strided, reversed_in_memory, big_endian, fortran, misaligned])
@pytest.mark.parametrize("sample", GOOD, ids=str)
def test_layout_does_not_show(sample, layout):
    assert_right(sample.function(**sample.with_arrays(layout)), sample)


@pytest.mark.parametrize("sample", BAD, ids=str)
def test_bad_call(backend, sample):
    function, arguments = sample.function, sample.with_arrays(backend.put)
    finish = backend.get if sample.in_values else lambda result: result
    with pytest.raises(sample.error, match=sample.match) as caught:
        finish(function(**arguments))
    assert isinstance(caught.value, xops.XopsError)
    assert str(caught.value).startswith(f"{sample.op}: ")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy)) == (type(caught.value), str(caught.value))


@pytest.mark.parametrize("sample", [bad for bad in BAD if not bad.in_values], ids=str)
def test_infer_raises_what_the_call_would(sample):
    with pytest.raises(sample.error, match=sample.match):
        xops.infer(sample.op, **sample.with_arrays(spec_of))
