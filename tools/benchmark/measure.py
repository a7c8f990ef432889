"""Times one problem, in turns with a copy and with the peers."""

import math
import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any
from unittest import mock

from amd_backend.checking import timing
from amd_backend.checking.harness import harness
from amd_backend.checking.large_trial import LargeTrial
from amd_backend.checking.passes import passes_of
from amd_backend.checking.problem import Problem
from amd_backend.checking.trial import bytes_moved
from amd_backend.devices import GpuDevice
from amd_backend.loops.tiles import vendor
from amd_backend.peers import Peer
from tools.benchmark import reason
from tools.benchmark.results import Row

_MAX_IDLE_BYTES = 4 << 30
_MIN_ROUNDED_BYTES = 32 << 20

Timers = dict[str, Callable[[], float]]


def time_case(
    problem: Problem, gpu: GpuDevice, peers: Mapping[str, Peer], sets_of: Mapping[str, int] = {}
) -> Row:
    """Checks each contender's result, and returns its microseconds or why it has none."""
    with timing.collector_paused():
        harness(gpu).release_memory()
        trial = LargeTrial(problem, gpu)
        trial.check()
        sets, failures = timing.array_sets(trial, gpu), {}
        timers = _our_timers(trial, gpu, sets)
        for name, peer in peers.items():
            try:
                if peer.takes(problem):
                    own = sets[: sets_of.get(name)]
                    replay = peer.capture(trial, own, gpu)
                    timers[name] = partial(timing.median_seconds, gpu, replay, len(own))
            except Exception as error:  # other libraries refuse and fail in ways of their own
                failures[name] = reason(error)
        return _row(problem, gpu, timers) | ({"failures": failures} if failures else {})


def time_product(problem: Problem, gpu: GpuDevice, peer: Peer | None) -> Row:
    """Ours as it is by default, `own` without the vendor's BLAS, and the peer as `vendor`."""
    with timing.collector_paused():
        harness(gpu).release_memory()
        timers: Timers = {}
        for name, setting in (("own", "0"), ("ours", "1")):
            with mock.patch.dict(os.environ, {vendor.VARIABLE: setting}):
                trial = LargeTrial(problem, gpu)
            trial.check()
            sets = timing.array_sets(trial, gpu)
            timers[name] = partial(timing.time_executor, trial, gpu, sets)
        if peer:
            replay = peer.capture(trial, sets, gpu)
            timers["vendor"] = partial(timing.median_seconds, gpu, replay, len(sets))
        layouts = trial.executor.ports.layouts
        operations = 2 * layouts["y"].size * layouts["x"].shape[-1]
        row = _row(problem, gpu, _our_timers(trial, gpu, sets) | timers)
        return row | {"operations": operations, "variant": trial.executor.plan.variant}


def time_convolution(problem: Problem, gpu: GpuDevice, peers: Mapping[str, Peer]) -> Row:
    """PyTorch without the vendor's library is so slow that one set of arrays is enough."""
    row = time_case(problem, gpu, peers, sets_of={"torch": 1})
    forward, *backward = (each.executor for each in passes_of(problem, gpu))
    layouts = forward.ports.layouts
    narrow = layouts["x" if problem.primitive.startswith("de") else "y"]
    operations = 2 * narrow.size * math.prod(layouts["weights"].shape[1:]) * (1 + len(backward))
    return row | {"operations": operations}


def time_unchecked(problem: Problem, gpu: GpuDevice) -> Row:
    """Our microseconds, and our scratch as a fraction of x's bytes."""
    if harness(gpu).bytes_held() > _MAX_IDLE_BYTES:
        harness(gpu).release_memory()
    trial = LargeTrial(problem, gpu)
    trial.execute()
    row = _row(problem, gpu, _our_timers(trial, gpu, timing.array_sets(trial, gpu)))
    return row | {
        "scratch": round(trial.executor.scratch_size / trial.memory["x"].layout.nbytes, 4)
    }


def _our_timers(trial: LargeTrial, gpu: GpuDevice, sets: list[dict[str, Any]]) -> Timers:
    # The driver copies large odd sizes a fifth slower, which would flatter every contender.
    nbytes = bytes_moved(trial.problem, gpu)
    whole = nbytes >> 20 << 20 if nbytes >= _MIN_ROUNDED_BYTES else nbytes
    return {
        "copy": lambda: timing.time_copy(gpu, whole) * nbytes / whole,
        "ours": partial(timing.time_executor, trial, gpu, sets),
    }


def _row(problem: Problem, gpu: GpuDevice, timers: Timers) -> Row:
    return {"problem": problem.line, "bytes": bytes_moved(problem, gpu), **best_times(timers)}


def best_times(timers: Mapping[str, Callable[[], float]]) -> dict[str, float]:
    """In microseconds."""
    return {name: round(1e6 * time, 2) for name, time in timing.best_times(timers).items()}
