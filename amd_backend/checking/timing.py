"""Times work on a GPU without the host's overhead and without help from the caches.

The work is captured in a graph over several separate sets of arrays, and the figure is the median
of the graph's replays.
"""

import gc
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from amd_backend.checking.harness import harness
from amd_backend.checking.trial import Trial, bytes_moved
from amd_backend.core.arrays import Array
from amd_backend.devices import GpuDevice

REPLAYS, TURNS = 11, 3
WORKING_SET_BYTES = 600_000_000
MIN_SETS, MAX_SETS = 4, 48


def count_sets(nbytes: int) -> int:
    return max(MIN_SETS, min(MAX_SETS, -(-WORKING_SET_BYTES // max(nbytes, 1))))


def array_sets(trial: Trial, gpu: GpuDevice) -> list[dict[str, Array]]:
    """Copies of all of a trial's arrays."""
    sets = range(count_sets(bytes_moved(trial.problem, gpu)))
    return [
        {port: m.view(harness(gpu).duplicate(m.buffer)) for port, m in trial.memory.items()}
        for _ in sets
    ]


def median_seconds(
    gpu: GpuDevice, replay: Callable[[], object], sets: int, replays: int = 0
) -> float:
    """The time of one call, in a graph that has one for each set."""
    return statistics.median(harness(gpu).time_replays(replay, replays or REPLAYS)) / sets


def time_executor(trial: Trial, gpu: GpuDevice, sets: list[dict[str, Array]]) -> float:
    """The executor must have run before, so that its kernels are loaded."""
    replay = harness(gpu).capture(trial.execute, [{"arrays": arrays} for arrays in sets])
    return median_seconds(gpu, replay, len(sets))


def time_copy(gpu: GpuDevice, nbytes: int) -> float:
    """The time of a device copy that reads and writes `nbytes` in all: the limit."""
    half, count = nbytes // 2, count_sets(nbytes)
    sets = [{"x": harness(gpu).buffer(half), "y": harness(gpu).buffer(half)} for _ in range(count)]
    return median_seconds(gpu, harness(gpu).capture(harness(gpu).queue_copy, sets), count)


def best_times(timers: Mapping[str, Callable[[], float]]) -> dict[str, float]:
    """A turn is sometimes 15% slow, mostly just after memory was freed. So each has several."""
    turns = [{name: timer() for name, timer in timers.items()} for _ in range(TURNS)]
    return {name: min(times[name] for times in turns) for name in timers}


def seconds_until_done(gpu: GpuDevice, work: Callable[[], object], start: float = 0) -> float:
    """By the host's clock, from `start` or else from now."""
    start = start or time.perf_counter()
    work()
    harness(gpu).wait_for(None)
    return time.perf_counter() - start


@contextmanager
def collector_paused() -> Iterator[None]:
    """Freeing an earlier case's graph or memory would spoil a capture that is under way."""
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
