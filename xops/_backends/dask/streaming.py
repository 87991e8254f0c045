"""Letting an op stream through a large array that has other uses, as in `x - median(x)`.

Dask would keep every block from the op's read until the subtraction. A clone of `x` for the op
avoids that, but is right only if both come out the same, and the op cannot see the other use.

So the graph is written with one read, which is always right, and a `Read` task marks where the op
takes each block. A cluster runs that as it is, and spills what it holds. The local schedulers
cannot spill, but show the whole graph to a callback. That clones the tasks which the op shares with
other uses, and compares their results. One that cannot be compared is kept, and serves all uses.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dask.callbacks import Callback
from dask.task_spec import DataNode

from xops._backends.dask.checksum import NotComparable, check_unchanged, fingerprint
from xops._backends.dask.clone import as_repeat, clone_key, clone_tasks, shared_keys, upstream
from xops._backends.dask.compat import Unfused, replace_result, scheduled_keys
from xops._backends.dask.graphs import building
from xops._backends.execution import run_as

_LEDGER_KEY = "xops-ledger"


class Pass(NamedTuple):
    """One read of some arrays."""

    depth: int
    """Greater than that of any pass upstream."""
    token: str
    op: str
    shared: tuple[str, ...]
    """The arrays upstream that are small enough to keep."""


class Read(Unfused):
    """The task `take_block`, by which a pass takes a block."""

    __slots__ = ()


def take_block(block: Any, after: Any, turn: int, in_pass: Pass) -> Any:
    """Return `block`. `after` depends only on reads of the pass that have a lower `turn`."""
    return block


@dataclass
class _Ledger:
    """What one run of a graph has cloned, and what the versions of a task have given so far."""

    clones: dict[Any, list[Any]] = field(default_factory=lambda: defaultdict(list))
    """By the key of the original."""
    forks: dict[Any, str] = field(default_factory=dict)
    """The originals at which the other uses branch off, each with the op that cloned it."""
    watched: dict[Any, Any] = field(default_factory=dict)
    """The versions of those that this run computes, each with the original that it must equal."""
    fingerprints: dict[Any, Any] = field(default_factory=dict)
    kept: dict[Any, Any] = field(default_factory=dict)
    """The first results that have no fingerprint. Both are by the key of the original."""


def enable_streaming() -> None:
    """Register the callback. Dask may drop it when threads compute at the same time."""
    Callback(start=_separate_passes, start_state=_watch_clones, posttask=_compare).register()


@building()
def _separate_passes(tasks: dict[Any, Any]) -> None:
    passes = defaultdict(list)
    for key, task in tasks.items():
        if type(task) is Read:
            in_pass = task.args[-1]
            passes[in_pass.depth, in_pass.token].append(key)
    if passes:
        ledger = _Ledger()
        for _, reads in sorted(passes.items()):
            _separate(tasks, reads, ledger)
        tasks[_LEDGER_KEY] = DataNode(_LEDGER_KEY, ledger)


def _separate(tasks: dict[Any, Any], reads: list[Any], ledger: _Ledger) -> None:
    """Give a pass its own version of the tasks that it shares, and make its reads wait."""
    in_pass = tasks[reads[0]].args[-1]
    reads.sort(key=lambda read: tasks[read].args[2])
    requests = [(tasks[read].args[0].key, tasks[read].args[1]) for read in reads]
    shared = shared_keys(tasks, set(in_pass.shared))
    needed = set(upstream(tasks, (key for key, _ in requests), set(), shared))
    others = tasks.keys() - needed - set(reads)
    forks = {key for other in others for key in tasks[other].dependencies if key in needed}
    contested = set(upstream(tasks, forks, set(), shared))
    # No task need depend on one that is persisted, so what the pass takes from a clone counts too.
    uncontested = (needed - contested).union(reads)
    forks |= {key for own in uncontested for key in tasks[own].dependencies if key in contested}

    def rename(key: Any) -> Any:
        return clone_key(key, in_pass.token) if key in contested else key

    for key, clone in clone_tasks(tasks, requests, shared, rename).items():
        tasks[rename(key)] = clone
    for key in contested:
        ledger.clones[key].append(rename(key))
    ledger.forks |= dict.fromkeys(forks, in_pass.op)

    # The marks have served. Under `scheduler="processes"` each would cost a copy of its block.
    pairs = zip(reads, requests, strict=True)
    blocks = {read: rename(key) for read, (key, _) in pairs if key in needed}
    for key in tasks.keys() - blocks.keys():
        if any(dependency in blocks for dependency in tasks[key].dependencies):
            tasks[key] = tasks[key].substitute(blocks, key=key)
    for read in blocks:
        del tasks[read]


def _watch_clones(tasks: dict[Any, Any], state: dict[str, Any]) -> None:
    """Of the versions of a task that are to run, let only one have effects."""
    if _LEDGER_KEY not in tasks:
        return
    ledger, scheduled = tasks[_LEDGER_KEY].value, scheduled_keys(state)
    for original, clones in ledger.clones.items():
        versions = [key for key in (original, *clones) if key in scheduled]
        for key in versions[1:]:
            tasks[key] = as_repeat(tasks[key])
        if len(versions) > 1 and original in ledger.forks:
            # The original may itself be a clone, of a task that came earlier in this loop.
            ledger.watched |= dict.fromkeys(versions, ledger.watched.get(original, original))


def _compare(key: Any, result: Any, tasks: dict[Any, Any], state: dict[str, Any], _: Any) -> None:
    """Make sure that this task gives what its other versions gave, or raise."""
    if _LEDGER_KEY not in tasks or key not in (ledger := tasks[_LEDGER_KEY].value).watched:
        return
    original = ledger.watched[key]
    if original in ledger.kept:
        replace_result(state, key, ledger.kept[original])
        return
    try:
        summary = fingerprint(result)
    except NotComparable:
        summary, ledger.kept[original] = NotComparable, result
    first = ledger.fingerprints.setdefault(original, summary)
    run_as(ledger.forks[original], check_unchanged, first, summary)


enable_streaming()  # for graphs that were built in another process
