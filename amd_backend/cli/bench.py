"""Compare with this machine's PyTorch for two minutes, and print a report that is fit to paste."""

import argparse
import importlib.util
import re
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from amd_backend.checking import timing
from amd_backend.checking.large_trial import LargeTrial
from amd_backend.checking.problem import Problem, brief, read_problems
from amd_backend.checking.trial import WrongResultError
from amd_backend.cli import info
from amd_backend.cli.report import COULD_NOT_RUN, INTERRUPTED, WRONG_RESULT, gpu_named, positive
from amd_backend.core import winners
from amd_backend.devices import BackendError, GpuDevice

_CASES = Path(__file__).with_name("bench.txt")
_MINUTES = 2
_FOLDERS = re.compile(r"(?<![\w.])(/[^/\s]+)+/")
_HEADINGS = "Case", "Ours, us", "PyTorch, us", "Speed-up", "Our first call, s", "PyTorch's, s"


class Row(NamedTuple):
    """In seconds."""

    problem: Problem
    ours: float
    theirs: float
    our_first: float
    their_first: float


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--minutes",
        type=positive,
        default=_MINUTES,
        help="start no case after so long (default: 2)",
    )
    add("--device", default="torch", help="torch:1 and so on, for a GPU other than the first")


def run(options: argparse.Namespace) -> int:
    if importlib.util.find_spec("torch") is None:
        raise BackendError("bench compares with PyTorch, which is not installed.")
    gpu, problems, start = gpu_named(options.device), read_problems(_CASES), time.monotonic()
    rows, notes, status = list[Row](), list[str](), 0
    for number, problem in enumerate(problems):
        if time.monotonic() - start > 60 * options.minutes:
            notes.append(f"Time ran out with {len(problems) - number} cases left: see --minutes.")
            break
        print(f"[{number + 1}/{len(problems)}] {brief(problem)}", file=sys.stderr, flush=True)
        try:
            rows.append(_measure(problem, gpu))
        except KeyboardInterrupt:
            notes.append("It was interrupted.")
            status = INTERRUPTED
            break
        except Exception as error:  # PyTorch and its libraries fail in ways of their own
            differs, cause = isinstance(error, WrongResultError), " ".join(str(error).split())
            verdict = "has a WRONG RESULT, ours or PyTorch's" if differs else "has no time"
            notes.append(f"`{brief(problem)}` {verdict}: {cause[:300]}")
            status = WRONG_RESULT if differs else status
    print("\n".join(report(gpu, rows, notes)))
    return status or (0 if rows else COULD_NOT_RUN)


def _measure(problem: Problem, gpu: GpuDevice) -> Row:
    from amd_backend.peers.stock import stock_peer

    with timing.collector_paused():
        start = time.perf_counter()
        trial = LargeTrial(problem, gpu)
        our_first = timing.seconds_until_done(gpu, trial.execute, start)
        sets, peer = timing.array_sets(trial, gpu), stock_peer(problem)
        their_first = timing.seconds_until_done(gpu, lambda: peer.run(trial, sets[0]))
        replay = peer.capture(trial, sets, gpu)
        times = timing.best_times(
            {
                "ours": lambda: timing.time_executor(trial, gpu, sets),
                "theirs": lambda: timing.median_seconds(gpu, replay, len(sets)),
            }
        )
        return Row(problem, times["ours"], times["theirs"], our_first, their_first)


def report(gpu: GpuDevice, rows: list[Row], notes: list[str]) -> Iterator[str]:
    """In Markdown. It has no path, so it does not name its user."""
    tuned = len(winners.of_model(gpu.target.model))
    yield f"### amd-backend bench: {gpu.target.model}\n"
    yield from (f"- {line}" for line in info.versions())
    yield f"- {gpu.runtime_version.partition(' in ')[0]}; {tuned} classes of problem tuned\n"
    yield f"| {' | '.join(_HEADINGS)} |\n|---|{'--:|' * (len(_HEADINGS) - 1)}"
    for problem, ours, theirs, our_first, their_first in rows:
        times = f"{1e6 * ours:.1f} | {1e6 * theirs:.1f} | {theirs / ours:.2f}"
        yield f"| `{brief(problem)}` | {times} | {our_first:.2f} | {their_first:.2f} |"
    if rows:
        mean = statistics.geometric_mean(row.theirs / row.ours for row in rows)
        yield f"\nThe geometric mean of the {len(rows)} speed-ups is {mean:.2f}."
    vendor = "MIOpen" if gpu.kind == "rocm" else "cuDNN"
    yield f"PyTorch is eager, with {vendor} on. In each of these rows, its result agreed."
    yield "A first call includes whatever compiling or searching was not yet in a cache on disk."
    yield "Ours also includes making the arrays."
    yield from ("\n" + _FOLDERS.sub(".../", note) for note in notes)
