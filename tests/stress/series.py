"""Running cases. They come in series, to try what xops keeps from one call to the next.

A series is a call, its signature again with new values, near twins that each differ from it in one
trait, and the signature once more. The seed and the series' number decide all of it.
"""

import traceback
import warnings
from collections import Counter
from contextlib import nullcontext

import numpy as np

import xops
from tests.stress import formulas, guards, libraries, percentiles, routing
from tests.stress.cases import require_all, same
from tests.stress.draws import BANDS, Draw, weighted
from tests.stress.layouts import lay_out

STEPS = "first", "again", "twin", "twin", "twin", "twin", "twin", "again"
FAMILIES = {
    "percentile": percentiles.case,
    "stitch": routing.stitch,
    "partition": routing.partition,
    "polygamma": formulas.polygamma,
    "elementwise": formulas.elementwise,
    "check": guards.check,
    "print": guards.printing,
}
_SHARES = weighted(
    percentile=48, stitch=15, partition=12, polygamma=11, elementwise=6, check=7, print=1
)
_THREADS = 1, 2, 2, 3, 5
_FENCES = *[None] * 12, "before", "after", "after"
# Traits that are part of a signature but easily left out of its key. Twins favor them.
_SUBTLE = "oddity", "order", "gaps", "masked", "spelling", "broadcast", "dtype"


class Failure(AssertionError):
    """The number of a case that went wrong, and a text that says how."""


def run_series(seed, series, family=None, least=0, library=None, narrow=False, begin=None):
    """Check one series, and count its cases by family, size, library and kind of check.

    A `narrow` one needs few kernels and little time. `begin` is told the number of each case, which
    the process may not survive.
    """
    draw, tally = Draw(seed, series, least, narrow), Counter()
    shared_out = draw.any(_SHARES)  # drawn in any case, so that naming a family changes no other
    family = family or shared_out
    fence = draw.any(_FENCES) if draw.size >= 10_000 and not narrow else None
    traits, names = draw.traits, []
    for number, step in enumerate(STEPS, series * len(STEPS)):
        if begin:
            begin(number)
        if step == "twin":
            draw.traits = traits | {draw.any(names): draw.random.random()}
        else:
            draw.traits = traits
        draw.chosen = {}
        try:
            with np.errstate(all="ignore"):
                tally.update(_run_case(draw, family, library, fence, step == "first"))
        except Exception as error:
            chosen = {name: one for name, one in draw.chosen.items() if one not in (False, "none")}
            raise Failure(
                number,
                f"{family}, {step}, about {draw.size} elements, fence {fence}\n"
                f"{chosen}\n{''.join(traceback.format_exception(error, limit=-4))}",
            ) from None
        names = names or [*traits, *[name for name in traits if name.endswith(_SUBTLE)] * 3]
    return tally


def _run_case(draw, family, library, fence, portably):
    case = FAMILIES[family](draw)
    draw.library = libraries.choose(draw, case, library)
    xops.set_num_threads(draw.any(_THREADS))
    found = _call(draw, case, fence)
    case.judge(found)
    band = max(band for band in BANDS if band <= case.size)
    marks = [("family", family), ("size", band), ("library", draw.library)]
    marks += [("also", "fenced")] * bool(fence) + [("also", "refused")] * isinstance(
        found, Exception
    )
    if portably and libraries.takes(libraries.PORTABLE, case):
        draw.library = libraries.PORTABLE
        portable = _call(draw, case, None)
        case.judge(portable)
        if case.repeatable and isinstance(found, np.ndarray):
            require_all(same(found, portable), tuned=found, portable=portable)
        marks.append(("also", "run by the portable code"))
    return marks


def _call(draw, case, fence):
    """The result as NumPy, or the error. The call may neither warn nor change its arguments."""
    buffers = []

    def hand_over(name, array, control):
        if isinstance(array, list):
            return [hand_over(f"{name} {m % 2}", one, control) for m, one in enumerate(array)]
        held = lay_out(draw, name, array, buffers)
        return libraries.lend(draw, draw.library, name, held, control)

    with _fenced(fence), libraries.settings(draw, draw.library):
        arrays = {
            name: hand_over(name, array, name in case.controls)
            for name, array in (case.data | case.controls).items()
        }
        before = [buffer.tobytes() for buffer in buffers]
        try:
            with case.around, np.errstate(all="raise"), warnings.catch_warnings(action="error"):
                found = libraries.fetch(draw.library, case.function(**arrays, **case.options))
        except xops.XopsError as error:
            found = error.with_traceback(None)
    assert before == [buffer.tobytes() for buffer in buffers], "an argument was changed"
    return found


def _fenced(side):
    if side is None:
        return nullcontext()
    from tests.stress.fences import fenced

    return fenced(side)
