"""Real kernels with one fault each. As a program: planted.py FAULT runs it under the sanitizers."""

import sys
from typing import NamedTuple

from amd_backend.checking.problem import Problem
from amd_backend.devices.host import HostDevice
from amd_backend.devices.target import TARGETS
from tools.sanitize import SANITIZED, run_problems


class Fault(NamedTuple):
    line: str
    old: str
    new: str

    @property
    def problem(self):
        return Problem.parse(self.line)

    def device(self, architecture, emulation=None):
        return _FaultyHost(self, TARGETS[architecture], emulation)


class _FaultyHost(HostDevice):
    def __init__(self, fault, target, emulation):
        super().__init__(target, emulation)
        self._fault = fault

    def _load(self, source):
        assert source.text.count(self._fault.old) == 1, (
            "the kernel has changed: plant the fault anew"
        )
        text = source.text.replace(self._fault.old, self._fault.new)
        return self.emulation.load(text, self.target.wave_size)


_TEAM_BARRIER = "else __syncthreads();"
FAULTS = {
    "missing barrier": Fault("rms_norm_forward x=f32:3x4096", _TEAM_BARRIER, ""),
    # Right only if the first thread runs first, so the forward order cannot see it.
    "one-sided race": Fault(
        "layer_norm_forward x=f32:1x4096",
        "    if constexpr (DYNAMIC) {",
        "Real &passed = shared_memory<Real>(), &mean = summary.statistics.mean;"
        "if (threadIdx.x == 0) passed = mean; mean = passed; if constexpr (DYNAMIC) {",
    ),
    "divergent barrier": Fault(
        "layer_norm_forward x=f32:3x4096",
        _TEAM_BARRIER,
        _TEAM_BARRIER.replace("__sync", "if (threadIdx.x < WAVE) __sync"),
    ),
    "hard-coded 32": Fault(
        "layer_norm_forward x=f32:3x4096", "min_of<LANES, WAVE>", "min_of<LANES, 32>"
    ),
    # The extra column is never written out, so every result is still right.
    "read past the end": Fault(
        "reorder x=f32:48x48 layout=ba",
        "|| column < a.columns ?",
        "|| column <= a.columns ?",
    ),
    "misaligned vector": Fault(
        "reorder x=f32:4096+1", "using X = View<u32, UNALIGNED", "using X = View<u32, VECTOR"
    ),
}

if __name__ == "__main__":
    fault = FAULTS[sys.argv[1]]
    run_problems([fault.problem], fault.device("gfx942", SANITIZED))
