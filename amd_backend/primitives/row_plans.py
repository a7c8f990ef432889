"""A reduction's problem as its variants see it, and the two ways to plan it that they share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from amd_backend.core.dtypes import DType, has_full_range
from amd_backend.core.plan import Launch, Plan, Scratch
from amd_backend.devices import Target
from amd_backend.devices.target import MAX_THREADS
from amd_backend.primitives import tuning
from amd_backend.primitives.geometry import Split, Team, ceil_div, finishing, registers_for

Steps = tuple[dict[str, int], dict[str, Any], list[Launch]]
"""A plan's constants, arguments and launches."""

# The size of the kernels' struct, in units of Real.
STATISTICS_REALS = 4


@dataclass(frozen=True)
class RowProblem:
    """Groups (rows or channels) of members, with the operands that every variant passes on."""

    groups: int
    members: int
    pack: int
    real: DType
    streamed: Sequence[DType]
    """The types of the large inputs, x first."""
    constants: Mapping[str, int]
    arguments: Mapping[str, Any]
    scratch: Scratch = field(default_factory=Scratch)
    fold: int = 1
    """The columns that each group has, if some of its members lie across: see common/fold.h."""

    @property
    def pack_bytes(self) -> int:
        """Of x."""
        return self.pack * self.streamed[0].itemsize

    @property
    def nbytes(self) -> int:
        """Of the large inputs."""
        return self.groups * self.members * sum(element.itemsize for element in self.streamed)

    @property
    def pack_registers(self) -> int:
        """For a pack of each of the large inputs."""
        return sum(registers_for(self.pack * element.itemsize) for element in self.streamed)

    @property
    def rescales(self) -> bool:
        """Whether inputs must be scaled to keep their sums in range: see common/range.h."""
        return any(map(has_full_range, self.streamed)) or bool(self.constants.get("RESCALES"))

    @property
    def moments_reals(self) -> int:
        """The size of the kernels' Moments, which then include the scale."""
        return 4 + self.rescales

    def plan(
        self,
        file: str,
        threads: int,
        constants: Mapping[str, int],
        arguments: Mapping[str, Any],
        launches: Sequence[Launch],
    ) -> Plan:
        constants = {"VEC": self.pack, "RESCALES": self.rescales, **self.constants, **constants}
        arguments = {**self.arguments, **arguments}
        return Plan(file, threads, self.real, constants, arguments, launches, self.scratch)

    def take(self, name: str, count: int, reals: int) -> dict[str, Any]:
        """An argument that points to scratch for `count` structs."""
        return {name: self.scratch.take(name, count * reals * self.real.itemsize)}

    def team(self, packs_each: int, max_lanes: int) -> Team:
        return Team.for_row(self.members // self.pack, self.pack_bytes, packs_each, max_lanes)

    @property
    def is_narrow(self) -> bool:
        """Whether a pack fills so little of its registers that it takes many to cover latency."""
        return self.pack_bytes < 8

    def holding_team(self, registers: int) -> Team | str:
        """The team that holds a group in so many registers each if it can, or why there is none."""
        if not self.members:
            return "there is nothing to hold"
        # The largest block comes last, since it has a compute unit to itself.
        for lanes in (MAX_THREADS // 2, MAX_THREADS):
            team = self.team(max(1, registers // self.pack_registers), lanes)
            if team.packs * self.pack_registers <= tuning.MAX_HELD_REGISTERS:
                return team
        return f"{self.members} elements do not fit in the registers of a block"

    @property
    def rows(self) -> dict[str, Any]:
        return {"rows": {"count": self.groups, "width": self.members}}

    def in_registers(
        self, file: str, kernel: str, team: Team, target: Target, **constants: int
    ) -> Plan:
        """One launch, in which a team holds each group."""
        threads = team.threads(target)
        launch = Launch(kernel, ceil_div(self.groups, threads // team.lanes))
        oversized = launch.tiles > target.max_blocks
        constants |= {**team.constants, "NARROW": self.is_narrow, "OVERSIZED": oversized}
        return self.plan(file, threads, constants, self.rows, [launch])

    def three_steps(
        self, kernels: Sequence[str], reduce: Split, apply: Split, finish_lanes: int
    ) -> Steps:
        """To reduce in parts, finish, and apply."""
        finish, constants = finishing(
            self.groups, reduce.parts * self.fold, tuning.THREADS, finish_lanes
        )
        splits = {"reduce": reduce, "finish": finish, "apply": apply}
        launches = [
            Launch(k, split.tiles) for k, split in zip(kernels, splits.values(), strict=True)
        ]
        return constants, {name: split.fields for name, split in splits.items()}, launches
