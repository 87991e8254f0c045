"""What a type checker makes of a user's program."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import xops

PROGRAM = """
from typing import Any, Self, assert_type

import numpy as np
import numpy.typing as npt

import xops


class Tensor:
    def __getitem__(self, key: Any) -> Self: return self
    def __abs__(self) -> Self: return self


@xops.elementwise
def scaled(xp: Any, x: Any, *, factor: float = 2) -> Any:
    return x * factor


def program(counts: npt.NDArray[np.int16], tensor: Tensor) -> None:
    assert_type(xops.percentile(tensor, [25, 75], axis=(0, "time"), method="hazen"), Tensor)
    assert_type(xops.nanmedian(counts, axis=0, where=counts > 0), np.ndarray[Any, Any])
    assert_type(xops.median([1, 2]), np.ndarray[Any, Any])
    assert_type(xops.polygamma(2, tensor), Tensor)
    assert_type(xops.digamma(tensor), Tensor)
    assert_type(xops.median_filter(tensor, 3, mode="wrap"), Tensor)
    assert_type(xops.top_k(tensor, 2).indices, Tensor)
    assert_type(xops.dynamic_stitch([[0]], [tensor]), Tensor)
    assert_type(xops.dynamic_partition(tensor, [0], 1), list[Tensor])
    assert_type(xops.check_numerics(counts), npt.NDArray[np.int16])
    assert_type(xops.print_variable(tensor), Tensor)
    assert_type(xops.__version__, str)
    scaled(tensor, factor=3)

    xops.quantile(counts, 0.5, method="lineer")  # type: ignore[arg-type]
    xops.median("text")  # type: ignore[arg-type]
    scaled(tensor, fatcor=3)  # type: ignore[call-arg]
"""


def test_results_have_the_array_type_and_typos_are_caught(tmp_path):
    pytest.importorskip("mypy")
    root = Path(xops.__file__).parents[1]
    (tmp_path / "program.py").write_text(PROGRAM)
    # The project's settings keep mypy out of other libraries. They report an unused `ignore`.
    command = ["-m", "mypy", "--follow-imports=silent", "--config-file"]
    checked = subprocess.run(
        [sys.executable, *command, root / "pyproject.toml", "program.py"],
        cwd=tmp_path,
        env=os.environ | {"MYPYPATH": str(root), "MYPY_CACHE_DIR": str(root / ".mypy_cache")},
        capture_output=True,
        text=True,
    )
    assert checked.returncode == 0, checked.stdout
