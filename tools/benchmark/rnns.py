"""Times RNNs beside PyTorch's, with and without the vendor's library."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from amd_backend.checking import timing
from amd_backend.checking.harness import harness
from amd_backend.checking.problem import Problem
from amd_backend.checking.records.rnn import network
from amd_backend.checking.trial import Trial
from amd_backend.devices import GpuDevice
from tools.benchmark import Series
from tools.benchmark.measure import best_times
from tools.benchmark.results import Row


class _Case(NamedTuple):
    cell: str
    dtype: str
    x: tuple[int, int, int]
    hidden: int
    layers: int = 1
    direction: str = "left2right"


_CASES = (
    _Case("lstm", "f16", (200, 64, 512), 512, layers=2),
    _Case("lstm", "f32", (400, 1, 256), 256, direction="concat"),
    _Case("gru", "f16", (100, 256, 128), 128),
    _Case("tanh", "f16", (100, 32, 1024), 1024),
)


def rnns() -> Series:
    """A backward problem is timed with its forward pass."""
    lines = [network(*case) for case in _CASES]
    return {
        "rnn_fwd": [Problem.parse(f"rnn_forward {line} training=False") for line in lines],
        "rnn_train": [Problem.parse(f"rnn_backward {line}") for line in lines],
    }


def time_rnn(problem: Problem, gpu: GpuDevice, with_torch: bool) -> Row:
    with timing.collector_paused():
        harness(gpu).release_memory()
        trial = Trial(problem, gpu)
        trial.verify((lambda array: array.astype("float64")) if gpu.library == "CuPy" else None)
        replays: dict[str, Callable[[], Any]] = {
            "ours": harness(gpu).capture(trial.execute_all, [{}])
        }
        if with_torch:
            from amd_backend.peers.rnn import capture

            replays |= {
                "vendor": capture(trial, vendor=True),
                "torch": capture(trial, vendor=False),
            }
        timers = {
            name: partial(timing.median_seconds, gpu, each, 1) for name, each in replays.items()
        }
        return {
            "problem": problem.line,
            "variant": trial.executor.plan.variant,
            **best_times(timers),
        }
