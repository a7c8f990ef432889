"""Whether tuning recovers from poor settings, on other sizes than those that it times."""

import copy
import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

from amd_backend.autotune import tuning
from amd_backend.checking import timing
from amd_backend.checking.large_trial import LargeTrial
from amd_backend.checking.problem import Problem
from amd_backend.core import winners
from amd_backend.core.tuning import tuned
from amd_backend.devices import GpuDevice
from tools.benchmark.measure import best_times
from tools.benchmark.results import Row

POOR = {
    **{"max_held_registers": 2, "held_registers": 2, "softmax_held_registers": 2},
    **{"gradient_threads": 128, "gradient_blocks_per_unit": 1},
    **{"round_bytes": 16, "large_round_bytes": 16, "reducing_blocks_per_unit": 1},
    **{"across_blocks_per_unit": 1, "channel_lanes": 2, "map_threads": 64, "tile_bytes": 1024},
    **{"formula_vectors": 1, "window_threads": 32, "window_planes": 1, "direct_threads": 32},
    **{
        "span_across": 1,
        "tile_rows": 64,
        "tile_columns": 64,
        "stages": 2,
        "lane_registers": 32,
    },
    **{"slabs": 1, "few_rows_unit_waves": 2},
}
# Each is tuned at the first of its sizes, and timed at the others.
_PROBLEMS = {
    "layer_norm_forward x=bf16:{}x{w} scale=bf16:{w}": [(8192, 4096), (20000, 3072), (5000, 3584)],
    "layer_norm_backward x=bf16:{}x{w} scale=bf16:{w}": [(32768, 1024), (50000, 768), (20000, 896)],
    "softmax x=bf16:{}x{w}": [(8192, 4096), (20000, 2560), (6000, 3200)],
    "batch_norm_forward x=f16:{}x256x{w}x{w}:axb": [(64, 56), (200, 28), (48, 80)],
    "batch_norm_backward x=f32:{}x32x{w}x{w}": [(64, 112), (100, 96), (24, 160)],
    "reorder x=f16:{}x256x{w}x{w} layout=acdb": [(64, 56), (100, 32), (20, 96)],
    "eltwise x=bf16:{}x{w} op=gelu_erf": [(4096, 8192), (10000, 3072), (7000, 11008)],
    "pool_forward x=f16:{}x64x{w}x{w} op=max kernel=3 stride=2": [(64, 112), (200, 56), (24, 200)],
    "matmul x=bf16:{}x4096 weights=bf16:4096x{w}:ba": [(1, 14336), (4, 11008), (8, 12288)],
    "convolution_forward x=f16:{}x256x{w}x{w}:axb weights=f16:256x256x3x3:axb padding=1": [
        (32, 32), (4, 100), (100, 20)
    ],
    "convolution_forward x=f16:{}x144x{w}x{w}:axb weights=f16:144x1x3x3:axb groups=144": [
        (64, 56), (200, 30), (16, 120)
    ],
}  # fmt: skip


def recoveries(gpu: GpuDevice, jobs: int) -> Iterator[Row]:
    """Each problem's microseconds: by default, with the poor settings, and tuned from those."""
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, {winners.VARIABLE: str(Path(folder, "tuning.json"))}),
    ):
        devices = {name: copy.copy(gpu) for name in ("default", "poor", "tuned")}
        devices["tuned"].target = tuned(gpu.target, **POOR)
        devices["poor"].target = replace(devices["tuned"].target, model="")
        devices["default"].target = replace(gpu.target, model="")
        series = [
            [Problem.parse(line.format(n, w=w)) for n, w in sizes]
            for line, sizes in _PROBLEMS.items()
        ]
        with tuning(jobs=jobs):
            for first, *_ in series:
                LargeTrial(first, devices["tuned"]).execute()
        for problem in (problem for _, *others in series for problem in others):
            with timing.collector_paused():
                trials = {name: LargeTrial(problem, device) for name, device in devices.items()}
                timers = {}
                for name, trial in trials.items():
                    trial.check() if name == "tuned" else trial.execute()
                    timers[name] = partial(
                        timing.time_executor, trial, gpu, timing.array_sets(trial, gpu)
                    )
                yield {"problem": problem.line, **best_times(timers)}
