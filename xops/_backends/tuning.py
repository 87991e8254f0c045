"""Overrides of the choices that decide only speed, for tests and benchmarks."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")

overrides: tuple[tuple[str, str], ...] = ()
"""The choices that are forced now. Caches of specialized calls make it part of their keys."""


@contextmanager
def force(**choices: str) -> Iterator[None]:
    """Force algorithms by name, on all threads: `with force(jit="always", select="histogram")`."""
    global overrides
    before = overrides
    overrides = tuple(sorted((dict(before) | choices).items()))
    try:
        yield
    finally:
        overrides = before


def forced(choice: str, algorithms: Mapping[str, T]) -> T | None:
    """Return the one of `algorithms` that is forced for `choice`, or None if the choice is free."""
    for name, algorithm in overrides:
        if name == choice:
            return algorithms[algorithm]
    return None
