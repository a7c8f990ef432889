"""Time the plans that problems allow on this GPU, and store the winners for later calls."""

import argparse
import os
import sys
import time
from pathlib import Path

from amd_backend.checking.harness import harness
from amd_backend.checking.large_trial import LargeTrial
from amd_backend.checking.passes import passes_of
from amd_backend.checking.problem import Problem, read_problems
from amd_backend.cli.report import COULD_NOT_RUN, GPU_HELP, WRONG_RESULT, gpu_named, positive
from amd_backend.core import winners

_COMMON = Path(__file__).with_name("tune.txt")
_COMMON_MINUTES = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, jobs = parser.add_argument, min(os.cpu_count() or 1, 8)
    add(
        "problems",
        nargs="*",
        metavar="LINE",
        help="problem lines, each in quotes (default: the common classes)",
    )
    add("--file", type=Path, help="a file of them, one to a line")
    add("--again", action="store_true", help="tune classes that already have a winner")
    limit = f"start no problem after so long (default: {_COMMON_MINUTES} for the common classes)"
    add("--minutes", type=positive, help=limit)
    add("--device", help=GPU_HELP)
    add("--jobs", type=positive, default=jobs, help=f"processes that compile (default: {jobs})")


def run(options: argparse.Namespace) -> int:
    from amd_backend.autotune.tuner import Tuner

    problems = [*map(Problem.parse, options.problems)]
    problems += read_problems(options.file) if options.file else []
    minutes = options.minutes or (float("inf") if problems else _COMMON_MINUTES)
    problems = problems or read_problems(_COMMON)
    gpu, start, failed = gpu_named(options.device), time.monotonic(), 0
    for problem in problems:  # so that a bad line is refused before any time is spent
        try:
            passes_of(problem, gpu)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{problem.line!r} is not a problem line: {error}") from error

    with Tuner(options.again, True, options.jobs) as tuner:
        for number, problem in enumerate(problems):
            if time.monotonic() - start > 60 * minutes:
                print(f"Time is up. Run it again for the {len(problems) - number} that are left.")
                break
            print(f"[{number + 1}/{len(problems)}] {problem}", file=sys.stderr, flush=True)
            harness(gpu).release_memory()
            if 2 * passes_of(problem, gpu)[-1].ports.nbytes < harness(gpu).bytes_free():
                LargeTrial(problem, gpu).execute()
            else:
                failed += 1
                print("It does not fit in the GPU's free memory.", file=sys.stderr)
    known = winners.of_model(gpu.target.model)
    gains = sum(winner.speedup > 1 for winner in known.values())
    print(f"Tuned {tuner.tuned} classes." if tuner.tuned else "Nothing was tuned.")
    if known:
        print(
            f"{winners.location()} has {len(known)} for {gpu.target.model}, of which {gains} beat "
            "the defaults."
        )
    return WRONG_RESULT if tuner.wrong else COULD_NOT_RUN if failed else 0
