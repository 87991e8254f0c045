import numpy as np

from tests.contract.samples import Bad, Good
from xops import DomainError, DTypeError, NumericsError, ShapeError

nan, inf = np.nan, np.inf
GRID = np.arange(12, dtype="float32").reshape(3, 4)
COLUMNS = np.array([True, False, True, False])


def unchanged(op, title, x, **options):
    return Good(op, title, {"x": x, **options}, x)


def caught(title, values, match, dtype="float32", **options):
    arguments = {"x": np.array(values, dtype), **options}
    return Bad("check_numerics", title, arguments, NumericsError, match, in_values=True)


GOOD = [
    unchanged("check_numerics", "float32", GRID, message="fine"),
    unchanged("check_numerics", "largest float32", np.full(5, np.finfo("float32").max)),
    unchanged("check_numerics", "largest float64", np.full(5, np.finfo("float64").min)),
    unchanged("check_numerics", "largest float16", np.full(5, np.finfo("float16").max)),
    unchanged("check_numerics", "complex", np.full(3, 3e38 - 3e38j, "complex64")),
    unchanged("check_numerics", "integers", np.array([-1, 2**31 - 1], "int32")),
    unchanged("check_numerics", "bool", np.array([True, False])),
    unchanged("check_numerics", "0-d", np.array(2, "float32")),
    unchanged("check_numerics", "empty", np.zeros((0, 3), "float32")),
    unchanged("check_numerics", "NaN allowed", np.array([1, nan], "float32"), allow_nan=True),
    unchanged("check_numerics", "inf allowed", np.array([inf, -inf], "float32"), allow_inf=True),
    unchanged("check_numerics", "at the bounds", GRID, min=0, max=11),
    unchanged("check_numerics", "integer bounds", GRID.astype("int32"), min=-0.5, max=2**40),
    unchanged("check_numerics", "where", np.where(COLUMNS, GRID, nan), where=COLUMNS, max=10),
    unchanged("check_numerics", "gradient", GRID, gradient=True),
    unchanged("print_variable", "summary", GRID, summary=True),
    unchanged("print_variable", "float32", GRID, message="grid"),
    unchanged("print_variable", "on device", GRID, on_device=True),
    unchanged("print_variable", "shortened", np.arange(2000, dtype="int32").reshape(40, 50)),
    unchanged("print_variable", "0-d", np.array(True)),
    unchanged("print_variable", "empty", np.zeros((2, 0), "float32")),
]

BAD = [
    caught("NaN", [[1, 2], [3, nan]], r"log: 1 NaN in .*the first is at \(1, 1\)$", message="log"),
    caught("+inf", [1, inf], r"check_numerics: 1 \+inf in .*float32 \(2,\)"),
    caught("0-d", -inf, r"1 -inf in .*the first is at \(\)$"),
    caught("imaginary part", [1, complex(0, nan)], r"1 NaN in .*at \(1,\)", "complex64"),
    caught("only NaN allowed", [nan, 1, inf], r"1 \+inf in .*at \(2,\)", allow_nan=True),
    caught("only inf allowed", [inf, 1, nan], r"1 NaN .*at \(2,\)", allow_inf=True),
    caught("message as typed", [nan], r": \{0\} %s \\n: 1 NaN", message=r"{0} %s \n"),
    caught("fill value", [nan, 9.97e36], r"1 above 400 in .*at \(1,\)", allow_nan=True, max=400),
    caught("integer", [1, -1], r"1 outside \[0, 9\] in .*at \(1,\)", "int32", min=0, max=9),
    caught("bool", [True, False], r"1 below 1 in .*at \(1,\)", "bool", min=1),
    caught("NaN where", [1, inf, nan, 1], r": 1 NaN in .*at \(2,\)", where=COLUMNS),
    Bad("check_numerics", "where", {"x": GRID.T, "where": COLUMNS}, ShapeError, "where has shape"),
    Bad("check_numerics", "NaN bound", {"x": GRID, "min": nan}, DomainError, "min is NaN"),
    Bad("check_numerics", "crossed", {"x": GRID, "min": 2, "max": 1}, DomainError, "min is 2"),
    Bad("check_numerics", "two bounds", {"x": GRID, "max": [1, 2]}, ShapeError, "one number"),
    Bad("check_numerics", "unordered", {"x": GRID * 1j, "max": 1}, DTypeError, "no order"),
    Bad("check_numerics", "text", {"x": np.array(["a"])}, DTypeError, "x has dtype <U1"),
    Bad("check_numerics", "message", {"x": GRID, "message": 3}, DTypeError, "must be a str"),
    Bad("check_numerics", "switch", {"x": GRID, "allow_nan": "no"}, DomainError, "allow_nan is"),
    Bad("print_variable", "message", {"x": GRID, "message": None}, DTypeError, "must be a str"),
    Bad("print_variable", "switch", {"x": GRID, "on_device": 2}, DomainError, "on_device is 2"),
]
