"""The same bits again: from another run, from many threads and streams, and from a graph."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import cast

import numpy as np

from amd_backend import Layout, Packed
from amd_backend.checking.harness import harness
from amd_backend.checking.memory import POISON
from amd_backend.checking.problem import Problem
from amd_backend.checking.runner import Verdict
from amd_backend.checking.trial import Trial, WrongResultError
from amd_backend.devices import Device, GpuDevice
from tools.stressing.problems import families
from tools.stressing.run import Run

_FAMILY_SIZE = 5
_REPEATS = 5
_THREADS = 8


def each_problem(run: Run) -> Iterator[tuple[str, int]]:
    return ((line, end) for end, lines in families(run, _FAMILY_SIZE) for line in lines)


def verified_bits(problem: Problem, device: Device) -> dict[str, bytes]:
    trial = Trial(problem, device)
    trial.verify()
    return trial.bits()


def expect_bits(bits: dict[str, bytes], found: dict[str, bytes], how: str) -> None:
    for name, other in found.items():
        if other != bits[name]:
            raise WrongResultError(f"{name} has other bits {how}")


def repeat(run: Run) -> Iterator[Verdict]:
    def checker(problem: Problem, device: Device) -> None:
        bits = verified_bits(problem, device)
        trials = [Trial(problem, device) for _ in range(_REPEATS)]  # each at its own addresses
        for trial in trials:
            trial.execute()
        for trial in trials:
            expect_bits(bits, trial.bits(), "when it runs again")

    return (run.judge(line, checker, end) for line, end in each_problem(run))


def threads(run: Run) -> Iterator[Verdict]:
    """All the threads race to plan and compile one problem, and then share its executor."""

    def on_own_stream(problem: Problem) -> dict[str, bytes]:
        with harness(run.device).own_stream():
            trial = Trial(problem, run.device)
            return trial.bits(trial.call_function())

    def checker(problem: Problem, device: Device) -> None:
        # Each has its own data, so that anything which they share by mistake shows.
        each = [replace(problem, seed=problem.seed + thread) for thread in range(_THREADS)]
        if list(pool.map(on_own_stream, each)) != [verified_bits(p, device) for p in each]:
            raise WrongResultError("a result has other bits in another thread")

    with ThreadPoolExecutor(_THREADS) as pool:
        yield from (run.judge(line, checker, end) for line, end in each_problem(run))


def graphs(run: Run) -> Iterator[Verdict]:
    gpu = cast(GpuDevice, run.device)

    def replay_captured(problem: Problem, bits: dict[str, bytes], by_function: bool) -> None:
        trial = Trial(problem, gpu)
        before = [
            (harness(gpu).duplicate(memory.buffer), memory.buffer)
            for memory in trial.memory.values()
        ]
        results = trial.results
        queue = (lambda: results.update(trial.call_function())) if by_function else trial.execute
        replay = harness(gpu).capture(queue, [{}])
        allocated = [a for name, a in results.items() if a is not trial.results[name]]
        for _ in range(_REPEATS):
            for array in allocated:
                poison = harness(gpu).upload(np.full(Layout.of(array).nbytes, POISON, np.uint8))
                harness(gpu).queue_copy(poison, array.data if isinstance(array, Packed) else array)
            for original, buffer in before:
                harness(gpu).queue_copy(original, buffer)
            replay()
            expect_bits(bits, trial.bits(results), "from a graph")

    def checker(problem: Problem, device: Device) -> None:
        bits = verified_bits(problem, gpu)
        replay_captured(problem, bits, by_function=False)
        Trial(problem, gpu).call_function()  # so that everything is loaded before the capture
        replay_captured(problem, bits, by_function=True)

    return (run.judge(line, checker, end) for line, end in each_problem(run))
