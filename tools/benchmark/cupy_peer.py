"""The benchmark's reorders in CuPy."""

from typing import Any

import numpy as np

from amd_backend.checking.harness import harness
from amd_backend.checking.large_trial import LargeTrial
from amd_backend.checking.problem import Problem
from amd_backend.core.dtypes import value_range
from amd_backend.devices import GpuDevice
from amd_backend.peers import Arrays, Work, compare


class CupyPeer:
    def takes(self, problem: Problem) -> bool:
        return problem.primitive == "reorder"

    def run(self, trial: LargeTrial, arrays: Arrays) -> Any:
        x, y, layout = arrays["x"], arrays["y"], trial.memory["y"].layout
        if "dst_scale" in arrays:
            x = np.rint(x / arrays["dst_scale"]).clip(*value_range(layout.element))
        # CuPy's threads follow the order of the axes, and are quickest if that is y's in memory.
        y.transpose(layout.format.order)[...] = x.transpose(layout.format.order)
        return y

    def capture(self, trial: LargeTrial, sets: list[dict[str, Any]], gpu: GpuDevice) -> Work:
        y = self.run(trial, sets[0])

        def queue(arrays: Arrays) -> None:
            self.run(trial, arrays)

        replay = harness(gpu).capture(queue, [{"arrays": arrays} for arrays in sets])
        y.fill(0)
        replay()
        compare(trial, y.astype(np.float32), trial.results["y"].astype(np.float32))
        return replay
