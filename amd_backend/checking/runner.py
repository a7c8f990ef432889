"""Checks many problems, in several processes if asked, because compiling is most of the work."""

import contextlib
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.process import BaseProcess
from typing import NamedTuple

from amd_backend.checking.harness import harness
from amd_backend.checking.problem import Problem
from amd_backend.checking.trial import WrongResultError, check, plan
from amd_backend.devices import Device, resolve_device

# Workers that are told to stop get a second to clear up, and are then killed.
_STOP_ATTEMPTS, _STOP_SECONDS = 20, 0.05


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
    could_not_run: bool = False
    """Whether the failure is anything but a wrong result."""
    refused: bool = False
    """Whether it was turned down before it started, for its arguments or its size."""


Checker = Callable[[Problem, Device], object]


def judge(line: str, device: Device, checker: Checker = check) -> Verdict:
    """Whatever goes wrong is this problem's failure, and the run goes on."""
    variant = ""
    try:
        problem = Problem.parse(line)
        variant = f"{problem.primitive} {plan(problem, device).plan.variant}"
        checker(problem, device)
    except WrongResultError as error:
        return Verdict(line, variant, str(error).removesuffix(f": {line}"))
    except Exception as error:
        refused = not variant and isinstance(error, TypeError | ValueError)
        failure = str(error) if refused else f"{type(error).__name__}: {error}"
        return Verdict(line, variant, failure, could_not_run=True, refused=refused)
    return Verdict(line, variant)


def run(batches: Iterable[Sequence[str]], device: Device, jobs: int) -> Iterator[Verdict]:
    """A batch stays in one process, so it should be problems that share kernels.

    Batches are taken only as they are needed, so there may be no end to them.
    """
    if jobs == 1:
        return (judge(line, device) for batch in batches for line in batch)
    return run_in_workers(batches, device, jobs)


def run_in_workers(
    batches: Iterable[Sequence[str]], device: Device, jobs: int
) -> Iterator[Verdict]:
    """As `run`, but never in this process, so that it outlives a crash."""
    waiting = iter(batches)
    while True:
        lost: list[str] = []
        yield from _run_in_pool(waiting, device.choice, jobs, lost)
        if not lost:
            return
        yield from _find_the_crash(lost, device.choice)


def _run_in_pool(
    batches: Iterator[Sequence[str]], device: str, jobs: int, lost: list[str]
) -> Iterator[Verdict]:
    """Until the batches end or a process dies. Then `lost` has the lines that were under way."""
    others = set(multiprocessing.active_children())
    running: dict[Future[list[Verdict]], Sequence[str]] = {}
    # A forked process could not use its parent's GPU.
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        try:
            while True:
                while not lost and len(running) < 2 * jobs and (batch := next(batches, None)):
                    try:
                        with _interrupts_blocked():
                            running[pool.submit(_work_on, batch, device)] = batch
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
        except BaseException:
            with _interrupts_blocked():
                _stop(set(multiprocessing.active_children()) - others, list(running))
            raise


@contextlib.contextmanager
def _interrupts_blocked() -> Iterator[None]:
    """A worker that starts here inherits this, so Ctrl-C does not break into its imports."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _stop(workers: set[BaseProcess], futures: list[Future[list[Verdict]]]) -> None:
    """Interrupts again and again, because a worker goes on to the batches that are queued."""
    for _ in range(_STOP_ATTEMPTS):
        for worker in workers:
            if worker.pid and worker.is_alive():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(worker.pid, signal.SIGINT)
        if not wait(futures, _STOP_SECONDS).not_done:
            return
    for worker in workers:
        worker.kill()


def _find_the_crash(lines: list[str], device: str) -> Iterator[Verdict]:
    """One line at a time, so that the first to be lost is the one that ended the process."""
    waiting: Iterator[list[str]] = ([line] for line in lines)
    while True:
        lost: list[str] = []
        yield from _run_in_pool(waiting, device, 1, lost)
        if not lost:
            return
        culprit, *bystanders = sorted(lost, key=lines.index)
        reason = "its process crashed, was killed or ran out of memory, or it faulted the GPU"
        yield Verdict(culprit, failure=reason, could_not_run=True)
        waiting = iter([*([line] for line in bystanders), *waiting])


def _work_on(lines: Sequence[str], device: str) -> list[Verdict]:
    """A worker takes one interrupt for each batch, and none while it is idle or clearing up."""

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, lambda *_: None)
        raise KeyboardInterrupt

    try:
        signal.signal(signal.SIGINT, interrupt)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
        return _judge_batch(lines, device)
    finally:
        signal.signal(signal.SIGINT, lambda *_: None)


def _judge_batch(lines: Sequence[str], name: str) -> list[Verdict]:
    device, verdicts = resolve_device(name), []
    for line in lines:
        verdicts.append(judge(line, device))
        if verdicts[-1].failure and not _still_works(device):
            os._exit(1)  # a GPU fault would fail every later problem in this process too
    harness(device).release_memory()  # the other workers share the GPU
    return verdicts


def _still_works(device: Device) -> bool:
    try:
        harness(device).download(harness(device).buffer(1))
    except RuntimeError:
        return False
    return True
