#!/usr/bin/env python3
"""Times amd_backend on a GPU, beside a plain copy and PyTorch. See docs/performance.md."""

import argparse
import importlib.util
import json
import re
import statistics
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import numpy as np

from amd_backend import BackendError
from amd_backend.checking import timing
from amd_backend.checking.problem import Problem
from amd_backend.checking.trial import Trial, bytes_moved
from amd_backend.devices import gpu_device
from benchmark import brief, cases

if TYPE_CHECKING:
    from amd_backend.devices.gpu import GpuDevice

ROUNDS = 3
CONTENDERS = ("ours", "torch", "vendor")


def run_case(problem: Problem, gpu: "GpuDevice", peers: bool) -> dict[str, Any]:
    """Checks our result against float64, and returns each contender's microseconds."""
    trial = Trial(problem, gpu)
    trial.verify(widen=lambda array: array.astype(np.float64))
    nbytes, sets = bytes_moved(problem, gpu), timing.array_sets(trial, gpu)
    timers = {
        "copy": partial(timing.time_copy, gpu, nbytes),
        "ours": partial(timing.time_executor, trial, gpu, sets),
    }
    if peers:
        from benchmark import torch_peer

        for name in ("torch", "vendor") if "batch_norm" in problem.primitive else ("torch",):
            replay = torch_peer.capture(problem, sets, vendor=name == "vendor")
            timers[name] = partial(timing.median_seconds, gpu, replay, len(sets))
    # A turn is sometimes 15% slow, mostly just after memory was freed. So each has several.
    rounds = [{name: timer() for name, timer in timers.items()} for _ in range(ROUNDS)]
    seconds = {name: min(times[name] for times in rounds) for name in timers}
    row = {"problem": problem.line, "family": problem.primitive, "bytes": nbytes}
    return row | {name: round(value * 1e6, 2) for name, value in seconds.items()}


def ratios(rows: list[dict[str, Any]]) -> str:
    """Each contender's time over the copy's, as a geometric mean."""
    columns = ([row[name] / row["copy"] for row in rows if name in row] for name in CONTENDERS)
    return "".join(f"{statistics.geometric_mean(c):8.2f}" if c else " " * 8 for c in columns)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--match", default="", help="run only the cases whose line has this regex")
    parser.add_argument("--json", type=Path, help="write the microseconds to this file")
    parser.add_argument("--no-peers", action="store_true", help="leave PyTorch out")
    options = parser.parse_args()
    try:
        problems = cases(options.match)
        gpu = gpu_device()
    except (re.error, ValueError, BackendError) as error:
        parser.error(str(error))
    if options.json and not options.json.parent.is_dir():
        parser.error(f"there is no folder {options.json.parent} for --json")
    peers = not options.no_peers and importlib.util.find_spec("torch") is not None

    heading = "".join(f"{name:>8}" for name in CONTENDERS)
    print(f"{gpu.product}. Times are multiples of the copy's.\n\n{'copy, us':>16}{heading}")
    rows = []
    for number, problem in enumerate(problems, start=1):
        gpu.release_memory()
        rows.append(row := run_case(problem, gpu, peers))
        progress = f"{number:3}/{len(problems):<3}"
        print(f"{progress}{row['copy']:9.1f}{ratios([row])}  {brief(problem)}", flush=True)

    print(f"\n{'geometric mean':24}{heading}")
    for family in dict.fromkeys(row["family"] for row in rows):
        print(f"{family:24}{ratios([row for row in rows if row['family'] == family])}")
    if options.json:
        options.json.write_text(json.dumps({"gpu": gpu.product, "rows": rows}, indent=1) + "\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
