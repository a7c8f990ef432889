"""Checks many problems, in several processes if asked, because compiling is most of the work."""

import multiprocessing
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from typing import NamedTuple

from amd_backend.checking.problem import Problem
from amd_backend.checking.trial import WrongResultError, check, plan
from amd_backend.devices import Device, resolve_device


class Case(NamedTuple):
    line: str
    skipped: str = ""
    """Why it is not to be run."""


class Verdict(NamedTuple):
    line: str
    variant: str = ""
    """The primitive and the variant that it got."""
    failure: str = ""
    skipped: str = ""
    command: str = ""
    """What replays it, if its line is not enough."""


Checker = Callable[[Problem, Device], object]


def judge(line: str, device: Device, checker: Checker = check) -> Verdict:
    """Whatever goes wrong is this problem's failure, and the run goes on."""
    variant = ""
    try:
        problem = Problem.parse(line)
        variant = f"{problem.primitive} {plan(problem, device)._choice.variant}"
        checker(problem, device)
    except WrongResultError as error:
        return Verdict(line, variant, str(error).removesuffix(f": {line}"))
    except Exception as error:
        return Verdict(line, variant, f"{type(error).__name__}: {error}")
    return Verdict(line, variant)


def run(batches: Iterable[Sequence[str]], device: Device, jobs: int) -> Iterator[Verdict]:
    """A batch stays in one process, so it should be problems that share kernels.

    Batches are taken only as they are needed, so there may be no end to them.
    """
    if jobs == 1:
        yield from (judge(line, device) for batch in batches for line in batch)
        return
    waiting = iter(batches)
    while True:
        lost: list[str] = []
        yield from _run_in_pool(waiting, device.name, jobs, lost)
        if not lost:
            return
        yield from _find_the_crash(lost, device.name)


def _run_in_pool(
    batches: Iterator[Sequence[str]], device: str, jobs: int, lost: list[str]
) -> Iterator[Verdict]:
    """Until the batches end or a process dies. Then `lost` has the lines that were under way."""
    # A forked process could not use its parent's GPU.
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        running: dict[Future[list[Verdict]], Sequence[str]] = {}
        while True:
            while not lost and len(running) < 2 * jobs and (batch := next(batches, None)):
                try:
                    running[pool.submit(_judge_batch, batch, device)] = batch
                except BrokenProcessPool:
                    lost += batch
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                lines = running.pop(future)
                try:
                    yield from future.result()
                except BrokenProcessPool:
                    lost += lines


def _find_the_crash(lines: list[str], device: str) -> Iterator[Verdict]:
    """One line at a time, so that the first to be lost is the one that ended the process."""
    waiting: Iterator[list[str]] = ([line] for line in lines)
    while True:
        lost: list[str] = []
        yield from _run_in_pool(waiting, device, 1, lost)
        if not lost:
            return
        culprit, *bystanders = sorted(lost, key=lines.index)
        yield Verdict(culprit, failure="it crashed the process or faulted the GPU")
        waiting = iter([*([line] for line in bystanders), *waiting])


def _judge_batch(lines: Sequence[str], name: str) -> list[Verdict]:
    device, verdicts = resolve_device(name), []
    for line in lines:
        verdicts.append(judge(line, device))
        if verdicts[-1].failure and not _still_works(device):
            os._exit(1)  # a GPU fault would fail every later problem in this process too
    return verdicts


def _still_works(device: Device) -> bool:
    try:
        device.download(device.buffer(1))
    except RuntimeError:
        return False
    return True
