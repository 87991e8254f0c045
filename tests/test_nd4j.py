import dask.array as da
import numpy as np
import pytest
from scipy import special

import xops
from xops import ArraySpec, DomainError, DTypeError, NumericsError, ShapeError, nd4j
from xops._backends.device import context_of
from xops._core.specs import spec_of
from xops.spec.shapes import agree


def floats(*values):
    return np.array(values, "float32")


def ints(*values):
    return np.array(values, "int32")


GRID = ints([40, 10, 30, 20], [5, 8, 7, 6])
POINTS = floats(0.25, 1, 7.5)

GOOD = {
    "a tie goes down": ("percentile", [GRID], {"t_args": [50], "i_args": [1]}, [ints(20, 6)]),
    "nearest": ("percentile", [GRID], {"t_args": [60, 2.0], "i_args": [-1]}, [ints(30, 7)]),
    "lower": ("percentile", [GRID], {"t_args": floats(60, 0), "i_args": ints(1)}, [ints(20, 6)]),
    "higher, all axes": ("percentile", [GRID], {"t_args": (45, 1.0, 1.0)}, [ints([10])]),
    "stitch": (
        "dynamic_stitch",
        [ints([3], [0]), np.array(0, "int32"), floats([1], [2]), np.array(9, "float32")],
        {},
        [floats(9, 0, 0, 1)],
    ),
    "stitch of nothing": (
        "ParallelDynamicStitch",
        [ints(), np.zeros((0, 2), "float32")],
        {},
        [np.zeros((0, 2), "float32")],
    ),
    "partition": (
        "dynamic_partition",
        [POINTS, ints(2, 0, 2)],
        {"i_args": [3]},
        [floats(1), floats(), floats(0.25, 7.5)],
    ),
    "polygamma": (
        "PolyGamma",
        [floats(0, 1, 4), POINTS],
        {},
        [special.polygamma([0, 1, 4], POINTS).astype("float32")],
    ),
    "digamma": ("digamma", [floats(-0.25, 3)], {}, [special.digamma(floats(-0.25, 3))]),
    "check": ("check_numerics", [POINTS, "fine"], {}, [POINTS]),
    "print": ("print_variable", [GRID], {"b_args": [True]}, [np.array(0, "int32")]),
}

BAD = [
    ("median", [GRID], {}, DomainError, "nd4j: name is 'median'; .*percentile"),
    ("digamma", POINTS, {}, DTypeError, "inputs is of type ndarray"),
    ("digamma", [POINTS], {"t_args": 1}, DTypeError, "t_args is of type int"),
    ("digamma", [POINTS, POINTS], {}, DomainError, "^digamma: inputs has 2 items; it takes 1$"),
    ("digamma", [POINTS], {"b_args": [True]}, DomainError, "b_args has 1 item; it takes 0$"),
    ("digamma", [GRID], {}, DTypeError, "x has dtype int32; it must be float"),
    ("percentile", [GRID], {}, DomainError, "t_args has 0 items; it takes 1 to 3$"),
    ("percentile", [GRID], {"t_args": [101]}, DomainError, "q is 101"),
    ("percentile", [GRID], {"t_args": [[5, 6]]}, DomainError, "one number"),
    ("percentile", [GRID], {"t_args": [5, 1.5]}, DomainError, r"is 1.5; .*2 \(nearest_lower\)"),
    ("percentile", [GRID], {"t_args": [5, 1, 2]}, DomainError, "keepDims is 2"),
    ("percentile", [GRID], {"t_args": [5], "i_args": [2]}, ShapeError, "axis 2"),
    ("percentile", [np.array(1.0)], {"t_args": [5]}, ShapeError, "at least one dimension"),
    ("percentile", [GRID > 0], {"t_args": [5]}, DTypeError, "x has dtype bool"),
    ("dynamic_stitch", [], {}, DomainError, "an even number, at least 2"),
    ("dynamic_stitch", [GRID] * 3, {}, DomainError, "inputs has 3 items"),
    ("dynamic_stitch", [GRID, GRID > 0], {}, DTypeError, r"data\[0\] has dtype bool"),
    ("dynamic_partition", [GRID, GRID], {}, DomainError, "i_args has 0 items; it takes 1$"),
    ("polyGamma", [ints(1, 1, 1), POINTS], {}, DTypeError, "^polygamma: n has dtype int32"),
    ("polygamma", [np.ones(3), POINTS], {}, DTypeError, "float64 and x float32"),
    ("polygamma", [floats(1), POINTS], {}, ShapeError, r"\(1,\) and x \(3,\)"),
    ("check_numerics", [POINTS], {}, DomainError, "inputs has 1 item; it takes 2$"),
    ("check_numerics", [GRID, ""], {}, DTypeError, "x has dtype int32"),
    ("check_numerics", [POINTS, np.array(["a"])], {}, DTypeError, "0-d string array"),
    ("print_variable", [POINTS, np.array(1)], {}, DTypeError, "message has dtype int64"),
    ("print_variable", [POINTS], {"b_args": ["no"]}, DomainError, "printSpecial is 'no'"),
]


def each(change, inputs):
    return [change(one) if isinstance(one, np.ndarray) else one for one in inputs]


@pytest.mark.parametrize("title", GOOD)
def test_outputs(backend, title):
    name, inputs, arguments, expected = GOOD[title]
    inputs = each(backend.put, inputs)
    with backend.computing_nothing():
        outputs = nd4j.execute(name, inputs, **arguments)
        assert nd4j.output_specs(name, inputs, **arguments) == [*map(spec_of, outputs)]
    for output, wanted in zip(outputs, expected, strict=True):
        assert context_of(output) is context_of(inputs[0])
        np.testing.assert_allclose(np.asarray(backend.get(output)), wanted, rtol=2e-6, strict=True)


@pytest.mark.parametrize("title", GOOD)
def test_specs_from_specs(title, capsys):
    name, inputs, arguments, expected = GOOD[title]
    specs = nd4j.output_specs(name, each(spec_of, inputs), **arguments)
    for spec, wanted in zip(specs, expected, strict=True):
        assert spec.dtype == wanted.dtype
        assert agree(spec.shape, wanted.shape)
    assert capsys.readouterr().out == ""


def test_specs_read_eager_indices():
    inputs = [ints([7, 2]), ArraySpec((1, 2, 5), "int8")]
    assert nd4j.output_specs("dynamic_stitch", inputs) == [ArraySpec((8, 5), "int8")]


@pytest.mark.parametrize("function", [nd4j.execute, nd4j.output_specs])
@pytest.mark.parametrize(("name", "inputs", "arguments", "error", "match"), BAD)
def test_bad_calls(function, name, inputs, arguments, error, match):
    with pytest.raises(error, match=match):
        function(name, inputs, **arguments)


@pytest.mark.parametrize("bad", [0, -1.5, np.nan])
def test_polygamma_wants_every_x_positive(backend, bad):
    inputs = each(backend.put, [floats(1, 1, 1), floats(2, 3, bad)])
    with pytest.raises(DomainError, match=f"^polygamma: x holds {bad}.*greater than 0"):
        backend.get(nd4j.execute("polygamma", inputs))


def test_check_numerics_copies_unless_inplace():
    (copy,) = nd4j.execute("check_numerics", [POINTS, ""])
    assert not np.shares_memory(copy, POINTS)
    assert nd4j.execute("check_numerics", [POINTS, ""], inplace=True)[0] is POINTS
    with pytest.raises(DomainError, match="inplace"):
        nd4j.execute("digamma", [POINTS], inplace=True)


@pytest.mark.parametrize("wrap", [str, np.array, lambda text: np.array(text.encode())])
def test_messages(backend, wrap, capsys):
    x = backend.put(floats(1, np.inf))
    with pytest.raises(NumericsError, match=r"^check_numerics: größe: 1 \+inf"):
        backend.get(nd4j.execute("check_numerics", [x, wrap("größe")]))
    backend.get(nd4j.execute("print_variable", [x, wrap("größe")], inplace=True))
    assert capsys.readouterr().out.count("größe: float32 (2,)") == 1


@pytest.mark.parametrize(
    ("x", "special", "prints"),
    [
        (da.ones((4, 4), chunks=2), False, 1),
        (da.ones((4, 4), chunks=2), True, 4),
        (da.ones(()), False, 1),
        (da.unique(da.ones(4)), False, 1),
    ],
)
def test_the_lazy_zero_prints_when_computed(x, special, prints, capsys):
    (zero,) = xops.nd4j.execute("print_variable", [x, "here"], b_args=[special])
    assert capsys.readouterr().out == ""
    np.testing.assert_array_equal(zero.compute(), np.int32(0), strict=True)
    assert capsys.readouterr().out.count("here") == prints
