"""The two plans that serve any window."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from amd_backend.core.dtypes import DType
from amd_backend.core.operands import Divisor
from amd_backend.core.plan import Launch, Plan
from amd_backend.devices import Target
from amd_backend.primitives import tuning
from amd_backend.primitives.geometry import ceil_div


@dataclass(frozen=True)
class WindowProblem:
    file: str
    kernel: str
    real: DType
    positions: int
    packs: int
    """Of planes."""
    run: int
    """How many packs are side by side in memory, or 0 if the positions are instead."""
    constants: Mapping[str, int]
    arguments: Mapping[str, Any]
    costly: bool = False

    def in_windows(self) -> "WindowProblem":
        return self

    def plan(self, lanes: int, batch: int, most_rounds: int, target: Target) -> Plan:
        """A thread takes more rounds as long as that leaves plenty of blocks."""
        batch = 1 if self.constants.get("LONG") else batch  # such windows are few
        threads, batches = tuning.WINDOW_THREADS, self.packs // (lanes * batch)
        plenty = target.compute_units * tuning.WINDOW_BLOCKS_PER_UNIT * threads
        rounds = max(1, min(most_rounds, batches, batches * lanes * self.positions // plenty))
        items = ceil_div(batches, rounds) * lanes * self.positions
        grid: dict[str, Any] = {"lanes": Divisor(lanes), "positions": Divisor(self.positions)}
        grid |= {"packs": self.packs, "rounds": rounds, "items": items}
        # Threads past the last item go on counting packs, and so find that they have none.
        grid["reach"] = self.packs + (lanes + threads) * rounds * batch
        launch = Launch(self.kernel, ceil_div(items, threads))
        constants = {**self.constants, "BATCH": batch, "ACROSS": bool(self.run)}
        constants |= {"REPEATS": most_rounds > 1, "OVERSIZED": launch.tiles > target.max_blocks}
        arguments = {**self.arguments, "grid": grid}
        return Plan(self.file, threads, self.real, constants, arguments, [launch])


class Windowed(Protocol):
    def in_windows(self) -> WindowProblem:
        """A primitive's problem, as the two general variants take it."""


def planes_in_packs(windowed: Windowed, target: Target) -> Plan | str:
    problem = windowed.in_windows()
    if not problem.run:
        return "its planes are not side by side in memory"
    batch = math.gcd(problem.packs // problem.run, tuning.COSTLY_PACKS if problem.costly else 1)
    return problem.plan(problem.run, batch, tuning.WINDOW_ROUNDS, target)


def plane_by_plane(windowed: Windowed, target: Target) -> Plan:
    problem = windowed.in_windows()
    batch = math.gcd(problem.packs, tuning.WINDOW_PLANES)
    return problem.plan(1, batch, tuning.WINDOW_ROUNDS if problem.costly else 1, target)


VARIANTS = (planes_in_packs, plane_by_plane)
