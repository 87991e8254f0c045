"""Series shared out among processes, so that a crash or a hang is reported like any failure."""

import faulthandler
import multiprocessing
import signal
from multiprocessing.connection import wait

from tests.stress.series import STEPS, Failure, run_series

# Seconds after which a case counts as hung. It may have several kernels to compile.
_PATIENCE = 300


def _work(options, numbers, current, pipe):
    """Send a tally or a failure for each series. `current` outlives a crash."""
    faulthandler.enable()

    def begin(number):
        current.value = number
        signal.alarm(_PATIENCE)

    for series in numbers:
        try:
            pipe.send(
                run_series(
                    options.seed,
                    series,
                    options.family,
                    options.least,
                    options.library,
                    begin=begin,
                )
            )
        except Failure as failure:
            pipe.send(failure)


def outcomes(options, numbers):
    """Each series' tally, or its `Failure`. A worker that dies is replaced."""
    context, workers = multiprocessing.get_context("spawn"), {}

    def start(share):
        (ours, theirs), current = context.Pipe(duplex=False), context.RawValue("q", -1)
        process = context.Process(target=_work, args=(options, share, current, theirs), daemon=True)
        process.start()
        workers[ours] = process, share, current

    for first in range(min(options.processes, len(numbers))):
        start(numbers[first :: options.processes])
    while workers:
        for pipe in wait(list(workers)):
            try:
                yield pipe.recv()
            except EOFError:
                process, share, current = workers.pop(pipe)
                process.join()
                if process.exitcode:
                    number = current.value
                    yield Failure(number, f"the process ended with {process.exitcode}\n")
                    start(share[share.index(number // len(STEPS)) + 1 :])
