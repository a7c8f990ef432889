"""Many calls on ever new shapes, watching the memory of the host and of the device."""

import gc
import mmap
import random
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from amd_backend.checking.harness import harness
from amd_backend.checking.records import RECORDS_BY_NAME
from amd_backend.checking.runner import Verdict
from amd_backend.core.function import MAX_CACHED_EXECUTORS
from tools.stressing.run import Run

# Until then the cache of executors is filling, and kernels are still being loaded.
WARM_UP_CALLS = 3 * MAX_CACHED_EXECUTORS
# Allocators keep a little slack. A leak of 100 bytes a call passes this within 100,000 calls.
ALLOWED_GROWTH_BYTES = 8 << 20
_CALLS_BETWEEN_READINGS = 500
# The first two extents go up to this, and the last is one of these: few size classes.
_EXTENTS = {"host": (12, range(40, 65, 8)), "gpu": (90, range(392, 513, 8))}


def soak(run: Run) -> Iterator[Verdict]:
    device, dice = run.device, random.Random(f"{run.seed} {run.shard}")
    most, widths = _EXTENTS["host" if device.kind == "host" else "gpu"]
    values = np.random.default_rng(abs(run.seed)).standard_normal(
        2 * most * most * widths[-1], np.float32
    )
    buffer = harness(device).upload(values.view(np.uint8))

    calls, readings = 0, []
    while run.goes_on(calls):
        shape = dice.randint(most // 2, most), dice.randint(most // 2, most), dice.choice(widths)
        step = 4 * shape[1] * shape[2]
        # Never without a gap: that needs other kernels, which would load long after the warm-up.
        strides = step + 16 * dice.randrange(1, step // 16), 4 * shape[2], 4
        x = harness(device).view(buffer, 0, shape, values.dtype, strides)
        dice.choice(list(RECORDS_BY_NAME.values())).call_on(x)
        calls += 1
        if calls >= WARM_UP_CALLS and calls % _CALLS_BETWEEN_READINGS == 0:
            gc.collect()
            harness(
                device
            ).release_memory()  # the pool keeps free blocks whenever a size is the largest yet
            readings.append((_resident_bytes(), harness(device).bytes_held()))

    if len(readings) < 2:
        yield Verdict("soak", skipped=f"soak: it takes over {WARM_UP_CALLS + 1000} calls to judge")
        return
    for name, series in zip(("host", "device"), zip(*readings, strict=True), strict=True):
        text = f"{name} memory went from {series[0] / 2**20:.1f} to {series[-1] / 2**20:.1f} MiB"
        run.notes.append(f"soak: over {calls} calls, {text}")
        grew = series[-1] - series[0] > ALLOWED_GROWTH_BYTES
        yield Verdict("soak", failure=text if grew else "", command=run.command(calls))


def _resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
