"""WindowLoop, and the two variants that serve any window."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from amd_backend.core.axes import ceil_div
from amd_backend.core.dtypes import DType
from amd_backend.core.operands import Divisor
from amd_backend.core.plan import Kernels, Launch, Plan
from amd_backend.devices import Target
from amd_backend.loops.windows.axes import WindowAxis
from amd_backend.loops.windows.tuning import WindowTuning

MAX_SHORT_TAPS = 256
"""Longer sums carry their rounding errors, which takes registers and time."""
_AXIS_NAMES = ("width", "height", "depth")


@dataclass(frozen=True)
class WindowLoop:
    file: str
    kernel: str
    compute_type: DType
    packs: int
    """Of planes."""
    run: int
    """How many packs are side by side in memory, or 0 if the positions are instead."""
    constants: Mapping[str, int]
    arguments: Mapping[str, Any]
    positions: int = 1
    axes: Sequence[WindowAxis] = ()

    def along(self, axes: Sequence[WindowAxis], target: Target) -> "WindowLoop":
        """With windows on these axes, in x's order. A small one is unrolled, or else its rows."""
        taps, most = math.prod(a.taps for a in axes), WindowTuning.of(target).max_unrolled_taps
        constants = {**self.constants, "RANK": len(axes), "LONG": taps > MAX_SHORT_TAPS}
        constants |= {f"{name.upper()}_TAPS": 0 for name in _AXIS_NAMES}
        arguments = {**self.arguments, **{name: {} for name in _AXIS_NAMES}}
        for name, axis in zip(_AXIS_NAMES, reversed(axes), strict=False):
            if axis.fixed and (axis.taps if name == "width" else taps) <= most:
                constants[f"{name.upper()}_TAPS"] = axis.taps
            arguments[name] = axis.fields
        count = math.prod(axis.fields["results"].value for axis in axes)
        return replace(self, constants=constants, arguments=arguments, positions=count, axes=axes)

    @property
    def costly(self) -> bool:
        return any(axis.costly for axis in self.axes)

    def plan(self, lanes: int, unroll: int, most_rounds: int, target: Target) -> Plan:
        """A thread takes more rounds as long as that leaves plenty of blocks."""
        tuning, unroll = WindowTuning.of(target), 1 if self.constants.get("LONG") else unroll
        threads, all_rounds = tuning.window_threads, ceil_div(self.packs, lanes * unroll)
        plenty = target.compute_units * tuning.window_blocks_per_unit * threads
        rounds = max(1, min(most_rounds, all_rounds, all_rounds * lanes * self.positions // plenty))
        items = ceil_div(all_rounds, rounds) * lanes * self.positions
        grid: dict[str, Any] = {"lanes": Divisor(lanes), "positions": Divisor(self.positions)}
        grid |= {"packs": self.packs, "rounds": rounds, "items": items}
        # Threads past the last item go on counting packs, and so find that they have none.
        reaches = [self.packs + (lanes + threads) * rounds * unroll, *(a.reach for a in self.axes)]
        launch = Launch(self.kernel, ceil_div(items, threads))
        constants = {**self.constants, "UNROLL": unroll, "ACROSS": bool(self.run)}
        constants["RAGGED"] = self.packs % (lanes * unroll) > 0
        constants |= {"REPEATS": most_rounds > 1, "OVERSIZED": launch.tiles > target.max_blocks}
        rest = constants, {**self.arguments, "grid": grid}, [launch], max(reaches)
        return Plan([Kernels(self.file, threads, self.compute_type, *rest)])


class Windowed(Protocol):
    def in_windows(self, target: Target) -> WindowLoop:
        """An Op, as the two general variants take it."""


def planes_in_packs(op: Windowed, target: Target) -> Plan | str:
    loop, tuning = op.in_windows(target), WindowTuning.of(target)
    if not loop.run:
        return "its planes are not side by side in memory"
    most = tuning.costly_packs if loop.costly else 1
    most = max(most, tuning.narrow_planes // loop.constants["VEC"])
    return loop.plan(loop.run, _unroll(loop.packs // loop.run, most), tuning.window_rounds, target)


def plane_by_plane(op: Windowed, target: Target) -> Plan:
    loop, tuning = op.in_windows(target), WindowTuning.of(target)
    unroll = _unroll(loop.packs, tuning.window_planes)
    return loop.plan(1, unroll, tuning.window_rounds if loop.costly else 1, target)


def _unroll(packs: int, most: int) -> int:
    """A power of two, with which the last round wastes at most an eighth of all the work."""
    while -packs % most > packs // 8:
        most //= 2
    return most


VARIANTS = (planes_in_packs, plane_by_plane)
