"""Benchmarks time a program that has run for long; `startup` times a new one."""

from contextlib import ExitStack

from xops._backends import tuning

_whole_process = ExitStack()
_whole_process.enter_context(tuning.force(jit="warm"))
