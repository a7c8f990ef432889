"""Check every primitive and variant on a device against float64, or run benchdnn's batch files."""

import argparse
import random
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from amd_backend.checking import runner
from amd_backend.checking.benchdnn import DRIVERS, read_cases
from amd_backend.checking.capacity import Capacity
from amd_backend.checking.problem import Problem
from amd_backend.checking.records import all_samples, record_of
from amd_backend.checking.runner import Case, Verdict
from amd_backend.cli.report import Report, add_common_arguments, positive
from amd_backend.devices import Device, resolve_device

_MAX_BATCH = 16
_TOO_LARGE = "it is too large to check in the memory that is free"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--batch", type=Path, metavar="FILE", help="a benchdnn batch file to run")
    source.add_argument(
        "--problem", metavar="LINE", help="one problem to run, as a failure prints it"
    )
    parser.add_argument("--driver", choices=DRIVERS, help="the driver that the batch file is for")
    parser.add_argument(
        "--sample", type=positive, metavar="N", help="run N problems, chosen by --seed"
    )
    add_common_arguments(parser)


def _cases(options: argparse.Namespace) -> list[Case]:
    if (options.batch is None) != (options.driver is None):
        raise ValueError("--batch and --driver go together")
    if options.problem is not None:
        record_of(problem := Problem.parse(options.problem))
        return [Case(problem.line)]
    if options.batch is None:
        return [Case(problem.line) for problem in all_samples()]
    cases = list(read_cases(options.batch, options.driver))
    if not cases:
        raise ValueError(f"{options.batch} has no problems")
    return cases


def run(options: argparse.Namespace) -> int:
    device, cases = resolve_device(options.device), _cases(options)
    if options.sample and options.sample < len(cases):
        chosen = random.Random(options.seed).sample(range(len(cases)), options.sample)
        cases = [cases[index] for index in sorted(chosen)]
    # Neighbours share kernels, so shards and batches are runs of them.
    shard, shards = options.shard
    cases = cases[len(cases) * shard // shards : len(cases) * (shard + 1) // shards]

    report = Report(device)
    for case in cases:
        if case.skipped:
            report.add(Verdict(case.line, skipped=case.skipped))
    # Options that change nothing for us make the same problem several times. It runs once.
    times = Counter(case.line for case in cases if not case.skipped)
    if len(times) < times.total():
        report.notes.append(f"{len(times):8}  distinct problems")
    with report.collecting():
        verdicts = _run(list(times), device, 1 if options.problem else options.jobs)
        verdicts = map(_skip_if_refused, verdicts) if options.batch else verdicts
        for verdict in report.follow(verdicts, len(times), "checking"):
            report.add(verdict, times[verdict.line])
    return report.show(options.json)


def _skip_if_refused(verdict: Verdict) -> Verdict:
    """A batch file is written for oneDNN and for any machine, so some of it may be beyond us."""
    skipped = Verdict(verdict.line, skipped=f"refused: {verdict.failure}")
    return skipped if verdict.refused else verdict


def _run(lines: list[str], device: Device, jobs: int) -> Iterator[Verdict]:
    """Problems that do not fit in memory side by side run last, one at a time."""
    capacity = Capacity.of(device)
    fractions = {line: capacity.fraction(Problem.parse(line)) for line in lines}
    for line in lines:
        if fractions[line] > 1:
            yield Verdict(line, failure=_TOO_LARGE, could_not_run=True, refused=True)
    small = [line for line in lines if fractions[line] <= 1 / jobs]
    size = max(1, min(_MAX_BATCH, len(small) // (8 * jobs)))
    batches = [small[start : start + size] for start in range(0, len(small), size)]
    yield from runner.run(batches, device, jobs)
    if large := [[line] for line in lines if 1 / jobs < fractions[line] <= 1]:
        yield from runner.run_in_workers(large, device, 1)
