"""Fresh interpreters, for what holds of a whole process: imports, forks, signals, caches."""

import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

_PRELUDE = """
import os, sys
import numpy as np
x = np.random.default_rng(0).standard_normal((64, 20_001), np.float32)
medians = np.median(x, axis=1)
"""


def start(code, **environment):
    """Begin `code`, which finds `x`, large enough for kernels and threads, and its `medians`."""
    return subprocess.Popen(
        [sys.executable, "-W", "error", "-c", _PRELUDE + dedent(code)],
        cwd=Path(__file__).parent.parent,
        env=os.environ | {name: str(value) for name, value in environment.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process):
    """What the process printed. It must succeed."""
    with process:
        try:
            output, _ = process.communicate(timeout=300)
        finally:
            process.kill()
    assert process.returncode == 0, output
    return output.strip()


def run(code, **environment):
    return finish(start(code, **environment))
