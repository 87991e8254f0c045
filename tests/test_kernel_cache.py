"""Loading Numba, and the compiled kernels on disk."""

import os
import shutil
from pathlib import Path

import pytest

import xops
from tests.processes import finish, run, start
from xops._backends.cpu import disk_cache

posix = pytest.mark.skipif(os.name != "posix", reason="needs owners and modes")
MEDIAN = """
import xops
assert (xops.median(x, axis=1) == medians).all()
"""
# The kernel that is quickest to compile.
CHECK = """
import xops
xops.check_numerics(x)
assert "xops._backends.cpu.jit" in sys.modules
"""


def contents(folder):
    """Return each file with its inode, which a rewrite changes."""
    return {path: path.stat().st_ino for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    """A cache that two processes filled at the same time."""
    folder = tmp_path_factory.mktemp("kernels")
    for process in [start(CHECK, NUMBA_CACHE_DIR=folder, XOPS_JIT="always") for _ in range(2)]:
        finish(process)
    assert contents(folder)
    return folder


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """This process's cache, with one entry."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    disk_cache.write("entry", b"code")
    assert disk_cache.read("entry") == b"code"
    return disk_cache.folder()


def test_a_later_process_compiles_nothing_even_from_a_zip(filled, tmp_path):
    root = Path(xops.__file__).parents[1]
    archive = shutil.make_archive(tmp_path / "packages", "zip", root, "xops")
    code = f"sys.path.insert(0, {archive!r})" + CHECK + "assert '.zip' in xops.__file__"
    code += "\nimport xops._primitives.scan.cuda"  # which reads its kernels' source
    before = contents(filled)
    run(code, NUMBA_CACHE_DIR=filled, XOPS_JIT="always")
    assert contents(filled) == before


def test_a_kernel_that_allocates_loads_without_the_compiler(tmp_path):
    code = """
        from xops._backends.cpu.jit import kernel

        @kernel
        def doubled(values):
            return np.concatenate((values, values))

        assert len(doubled(medians)) == 2 * len(medians)
        print("numba.np.arraymath" in sys.modules)
    """
    assert [run(code, NUMBA_CACHE_DIR=tmp_path) for _ in range(2)] == ["True", "False"]


def test_every_kernel_can_be_cached():
    # Else it would silently compile in each process.
    code = """
        from tests.test_every_kernel import all_kernels
        from xops._backends.cpu.fingerprint import fingerprint

        print(sorted(map(fingerprint, all_kernels())))
    """
    first, second = [start(code, PYTHONHASHSEED=seed) for seed in (1, 2)]
    assert finish(first) == finish(second) != "[]"


@pytest.mark.parametrize(
    "damage", [lambda stored: stored[:-1], lambda stored: b"", lambda stored: stored[:-1] + b"?"]
)
def test_a_damaged_file_is_a_miss_and_is_replaced(folder, damage):
    (folder / "entry").write_bytes(damage((folder / "entry").read_bytes()))
    assert disk_cache.read("entry") is None
    disk_cache.write("entry", b"code")
    assert disk_cache.read("entry") == b"code"


def test_a_file_serves_only_under_its_own_name(folder):
    (folder / "entry").rename(folder / "other")
    assert disk_cache.read("other") is None


@posix
@pytest.mark.parametrize("name", [".", "entry"])
@pytest.mark.parametrize("mode", [0o720, 0o702])
def test_what_others_may_write_is_not_read(folder, name, mode):
    (folder / name).chmod(mode)
    assert disk_cache.read("entry") is None


@posix
def test_what_another_user_owns_is_neither_read_nor_written(folder, monkeypatch):
    someone_else = os.geteuid() + 1
    monkeypatch.setattr(os, "geteuid", lambda: someone_else)
    planted = folder.rename(disk_cache.folder())
    assert disk_cache.read("entry") is None
    disk_cache.write("other", b"code")
    assert not (planted / "other").exists()


@posix
def test_a_shared_parent_still_gives_each_user_a_cache(folder):
    folder.parent.chmod(0o1777)
    assert disk_cache.read("entry") == b"code"


def test_the_files_that_were_used_longest_ago_make_room(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "MAX_BYTES", 3 * (folder / "entry").stat().st_size)
    for name in "second", "third":
        disk_cache.write(name, b"code")
    for time, name in enumerate(["entry", "second", "third"]):
        os.utime(folder / name, (time, time))
    disk_cache.read("entry")
    disk_cache.write("fourth", b"code")
    assert {path.name for path in folder.iterdir()} == {"entry", "third", "fourth"}


def test_a_folder_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()  # unlike permissions, this stops root too
    run(CHECK, NUMBA_CACHE_DIR=tmp_path / "file" / "kernels", XOPS_JIT="always")


@pytest.mark.parametrize(
    "change",
    [
        "sys.modules['numba'] = None",
        "os.environ['NUMBA_DISABLE_JIT'] = '1'",
        "import numba.core.compiler; del numba.core.compiler.CompileResult._rebuild",
        "import numba.core.codegen; del numba.core.codegen.CPUCodegen.magic_tuple",
    ],
)
def test_numpy_does_the_work_if_numba_is_missing_off_or_changed(change):
    run(change + MEDIAN + "assert 'xops._backends.cpu.jit' not in sys.modules", XOPS_JIT="always")


def test_a_first_call_within_a_numba_overload():
    code = """
        import faulthandler, numba, xops

        faulthandler.dump_traceback_later(200, exit=True)
        xops.set_num_threads(3)

        def is_right():
            raise NotImplementedError

        @numba.extending.overload(is_right)
        def _():
            answer = bool((xops.median(x, axis=1) == medians).all())
            return lambda: answer

        assert numba.njit(lambda: is_right())()
    """
    run(code, XOPS_JIT="always")
