"""Loading Numba, and the compiled kernels on disk."""

import shutil

import pytest

from tests.processes import finish, run, start

CALL = """
import xops
assert (xops.median(x, axis=1) == medians).all()
"""


def contents(folder):
    """Each file with its inode, which a rewrite changes."""
    return {path: path.stat().st_ino for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    """A cache that two processes filled at the same time."""
    folder = tmp_path_factory.mktemp("kernels")
    for process in [start(CALL, NUMBA_CACHE_DIR=folder) for _ in range(2)]:
        finish(process)
    assert contents(folder)
    return folder


def test_a_later_process_compiles_nothing(filled):
    before = contents(filled)
    run(CALL, NUMBA_CACHE_DIR=filled)
    assert contents(filled) == before


def test_damaged_files_are_replaced(filled, tmp_path):
    folder = shutil.copytree(filled, tmp_path / "kernels")
    damages = [
        lambda stored: stored[: len(stored) // 2],
        lambda stored: b"",
        lambda stored: stored[:100] + bytes(500) + stored[600:],
    ]
    for number, path in enumerate(contents(folder)):
        path.write_bytes(damages[number % len(damages)](path.read_bytes()))
    damaged = {path: path.read_bytes() for path in contents(folder)}
    run(CALL, NUMBA_CACHE_DIR=folder)
    assert all(path.read_bytes() != stored for path, stored in damaged.items())


def test_a_folder_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()  # unlike permissions, this stops root too
    run(CALL, NUMBA_CACHE_DIR=tmp_path / "file" / "kernels")


def test_without_numba():
    run("sys.modules['numba'] = None" + CALL)


def test_with_numba_switched_off():
    run(CALL, NUMBA_DISABLE_JIT=1)


def test_small_calls_do_not_load_numba():
    run("""
        import xops
        xops.median(x[0, :100]), xops.nanpercentile(x[:, :156], [5, 95], axis=1)
        assert "numba" not in sys.modules
    """)
