"""docs/design.md names files that exist, and the steps that a median really takes."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest

import xops
from xops._backends import tuning

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/design.md").read_text(encoding="utf-8")


def test_every_path_exists_and_every_primitive_is_listed():
    paths = set(re.findall(r"`((?:_|spec/|tests/)[\w/]*(?:/|\.py))`", PAGE))
    for path in paths:
        assert (ROOT / path if path.startswith("tests") else ROOT / "xops" / path).exists()
    primitives = (ROOT / "xops/_primitives").glob("*/__init__.py")
    assert {f"_primitives/{file.parent.name}/" for file in primitives} <= paths


def steps(lead_in):
    """Return the rows of the table that follows `lead_in`, as (function, file)."""
    table = PAGE.partition(lead_in)[2].split("\n\n")[1]
    return re.findall(r"^\| `([\w.]+)` \| `(.+?)` \|", table, re.MULTILINE)


def functions_entered(work):
    entered, package = [], Path(xops.__file__).parent

    def note(frame, event, _):
        code = frame.f_code
        if event == "call" and code.co_filename.startswith(str(package)):
            step = code.co_qualname, Path(code.co_filename).relative_to(package).as_posix()
            entered.append(step)

    sys.setprofile(note)
    try:
        work()
    finally:
        sys.setprofile(None)
    return list(dict.fromkeys(entered))


@pytest.mark.parametrize("library", ["NumPy", "Dask"])
def test_a_median_takes_the_steps_on_the_page(library, rng):
    x = rng.random(10**6 + len(library), np.float32)
    if library == "NumPy":
        with tuning.force(jit="always"):
            xops.median(x[1:])  # compiles
            entered = functions_entered(lambda: xops.median(x))
    else:
        dask, da = pytest.importorskip("dask"), pytest.importorskip("dask.array")
        with dask.config.set({"scheduler": "sync", "xops.memory-limit": "1MB"}):
            lazy = da.concatenate([da.from_array(x, 10**6)] * 9)
            entered = functions_entered(lambda: xops.median(lazy).compute())
    listed = steps("Every library takes") + steps(f"On {library}, for")
    assert len(listed) == 8
    assert [step for step in entered if step in listed] == listed
