"""Fills the compilers' caches on disk from several processes, so that the timed run waits less."""

import contextlib
import gc
import multiprocessing
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import partial

import numpy as np

from amd_backend.checking.harness import harness
from amd_backend.checking.large_trial import LargeTrial
from amd_backend.checking.passes import passes_of
from amd_backend.checking.problem import Problem
from amd_backend.devices import Device, resolve_device
from amd_backend.devices.source import Source
from amd_backend.peers import Peer
from tools.benchmark import peers, reason

Task = Callable[[Device], None]

_SLOWEST_FIRST = ("liger", "compile", "cupy")  # eager PyTorch compiles nothing


def kernel_tasks(problems: Iterable[Problem], device: Device) -> list[Task]:
    """One for each of our modules. They allocate nothing."""
    passes = (a_pass for problem in problems for a_pass in passes_of(problem, device))
    programs = [a_pass.executor.program for a_pass in passes]
    sources = (module.source for each in programs for module in (*each.modules, *each.reserve))
    return [partial(_compile, source) for source in dict.fromkeys(sources)]


def case_tasks(problems: list[Problem], chosen: Mapping[str, Peer]) -> list[Task]:
    """For our kernels, the reference's and the peers'. Each holds one set of a case's arrays."""
    tasks: list[Task] = [partial(_run_reference, problem.line) for problem in problems]
    for name in filter(chosen.__contains__, _SLOWEST_FIRST):
        tasks += [partial(_run_peer, name, p.line) for p in problems if chosen[name].takes(p)]
    return tasks


def warm(tasks: list[Task], gpu: Device, jobs: int) -> None:
    """A task that fails is only mentioned: the timed run meets the same failure, and records it."""
    print(f"Compiling: {len(tasks)} tasks in {jobs} processes", flush=True)
    start, step = time.monotonic(), max(1, len(tasks) // 10)
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        futures = [pool.submit(_attempt, task, gpu.choice) for task in tasks]
        seen = set()
        for done, future in enumerate(as_completed(futures), start=1):
            failure = reason(error) if (error := future.exception()) else future.result()
            if failure and failure not in seen:
                seen.add(failure)
                print(f"  not compiled: {failure}", flush=True)
            if done % step == 0 or done == len(tasks):
                print(f"{done:5}/{len(tasks)} after {time.monotonic() - start:.0f} s", flush=True)


def _attempt(task: Task, device: str) -> str | None:
    """Returns a failure as text, since not every exception can be pickled."""
    try:
        task(resolve_device(device))
    except Exception as error:
        return reason(error)
    return None


def _compile(source: Source, gpu: Device) -> None:
    gpu.module(source)


def _fresh_trial(line: str, gpu: Device) -> LargeTrial:
    gc.collect()
    harness(gpu).release_memory()
    return LargeTrial(Problem.parse(line), gpu)


def _run_reference(line: str, gpu: Device) -> None:
    """Two rows need the same CuPy kernels as all of them, though they may not check out."""
    trial = _fresh_trial(line, gpu)
    trial.execute()
    if trial.has_arithmetic:
        with contextlib.suppress(Exception):
            trial.verify(lambda array: trial.rows(array, slice(2)).astype(np.float64))


def _run_peer(name: str, line: str, gpu: Device) -> None:
    trial = _fresh_trial(line, gpu)
    peers.load(name).run(trial, {port: memory.array for port, memory in trial.memory.items()})
