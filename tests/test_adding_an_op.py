"""docs/adding-an-op.md, followed to the letter on a copy of the project."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_page_gives_an_op_that_passes_the_contract_suite(tmp_path):
    for folder in "xops", "tests":
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    page = (ROOT / "docs/adding-an-op.md").read_text(encoding="utf-8")
    for name, code in re.findall(
        r"^(?:Create|Add to) `(.*?)`.*?```py\n(.*?)```", page, re.M | re.S
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        with (tmp_path / name).open("a") as file:
            file.write(code)
    command = [
        sys.executable,
        "-m",
        "pytest",
        "tests/contract",
        "-k",
        "count_nan and not cupy and not gpu",
    ]
    subprocess.run(command, cwd=tmp_path, check=True)
