"""ReductionLoop: a reduction as its variants see it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from amd_backend.core.axes import ceil_div, next_power_of_two
from amd_backend.core.dtypes import DType, has_full_range
from amd_backend.core.operands import Divisor, Structs, temporary
from amd_backend.core.plan import Kernels, Launch, Plan, Step
from amd_backend.devices import Target
from amd_backend.devices.target import MAX_THREADS
from amd_backend.loops.reductions.geometry import Split, Team, Walk, registers_for
from amd_backend.loops.reductions.tuning import ReductionTuning


class Draft(NamedTuple):
    """What a variant adds to the loop's own constants and arguments, and its launches."""

    constants: dict[str, int]
    arguments: dict[str, Any]
    launches: list[Launch]


@dataclass(frozen=True)
class ReductionLoop:
    """Segments (rows, channels or groups) of members, and what every variant passes on."""

    segments: int
    members: int
    pack: int
    compute_type: DType
    input_types: Sequence[DType]
    """Those of the large inputs, x first."""
    constants: Mapping[str, int]
    arguments: Mapping[str, Any]
    tuning: ReductionTuning
    before: Sequence[Step] = ()
    """Steps that prepare the kernels' temporaries."""
    fold: int = 1
    """The columns that each segment has, if some of its members lie across: see fold.h."""
    fold_run: int = 1
    """How many of those are neighbours."""

    def has(self, *operands: str) -> bool:
        """Whether any of them is present."""
        return any(self.arguments[name] is not None for name in operands)

    @property
    def pack_bytes(self) -> int:
        """Of x."""
        return self.pack * self.input_types[0].itemsize

    @property
    def is_ragged(self) -> bool:
        """Whether a segment is no whole number of packs: see reductions/ragged.h."""
        return not self.constants.get("ACROSS") and self.members % self.pack > 0

    @property
    def segment_packs(self) -> int:
        return ceil_div(self.members, self.pack)

    @property
    def is_narrow(self) -> bool:
        """Whether a pack fills so little of its registers that it takes many to cover latency."""
        return self.pack_bytes < 8

    @property
    def nbytes(self) -> int:
        """Of the large inputs."""
        return self.segments * self.members * sum(element.itemsize for element in self.input_types)

    @property
    def pack_registers(self) -> int:
        """For a pack of each of the large inputs."""
        return sum(registers_for(self.pack * element.itemsize) for element in self.input_types)

    @property
    def rescales(self) -> bool:
        """Whether inputs must be scaled to keep their sums in range: see common/range.h."""
        return any(map(has_full_range, self.input_types)) or bool(self.constants.get("RESCALES"))

    @property
    def rows_argument(self) -> dict[str, Any]:
        return {"rows": {"count": self.segments, "width": self.members}}

    @property
    def fold_argument(self) -> dict[str, Any]:
        return {"fold": {"run": Divisor(self.fold_run), "segments": Divisor(self.segments)}}

    def temporary(self, name: str, count: int, values: int) -> dict[str, Structs]:
        """An argument that points to `count` structs, of so many values of the compute type."""
        itemsize = values * self.compute_type.itemsize
        return {name: Structs(temporary(name, count * itemsize), itemsize)}

    def plan(self, file: str, threads: int, draft: Draft) -> Plan:
        constants = {"VEC": self.pack, "RAGGED": self.is_ragged, "RESCALES": self.rescales}
        both = (
            {**constants, **self.constants, **draft.constants},
            {**self.arguments, **draft.arguments},
        )
        kernels = Kernels(file, threads, self.compute_type, *both, draft.launches)
        return Plan([*self.before, kernels])

    def unroll(self, round_bytes: int, arrays: int = 1) -> int:
        """The packs of each of so many arrays that a thread loads at once."""
        return max(1, min(self.tuning.max_unroll, round_bytes // (arrays * self.pack_bytes)))

    def row_unroll(self, target: Target, arrays: int = 1) -> int:
        """In a part of a split row. NVIDIA holds two aligned vectors for each ragged pack."""
        pieced = self.is_ragged and not target.is_amd
        return self.unroll(self.tuning.round_bytes, 2 * arrays if pieced else 1)

    def team(self, packs_each: int, max_lanes: int) -> Team:
        """The smallest team whose threads need no more than `packs_each`, or else the largest."""
        packs, tuning = self.segment_packs, self.tuning
        coalescing = min(tuning.min_team_bytes // self.pack_bytes, tuning.min_team_lanes)
        coalescing = min(coalescing, next_power_of_two(packs))
        if self.is_narrow:
            few, many = (next_power_of_two(ceil_div(packs, n)) for n in (4, 8))
            coalescing = max(
                min(few, coalescing), min(many, tuning.min_team_bytes // self.pack_bytes)
            )
        lanes = max(next_power_of_two(ceil_div(packs, packs_each)), coalescing)
        return Team.holding(packs, min(lanes, max_lanes))

    def holding_team(self, registers: int) -> Team | str:
        """The team that holds a segment in so many registers each, or why there is none."""
        if not self.members:
            return "there is nothing to hold"
        # The largest block comes last, since it has a compute unit to itself.
        for lanes in (MAX_THREADS // 2, MAX_THREADS):
            team = self.team(max(1, registers // self.pack_registers), lanes)
            if team.packs * self.pack_registers <= self.tuning.max_held_registers:
                return team
        return f"{self.members} elements do not fit in the registers of a block"

    def block_for(self, team: Team, target: Target) -> int:
        """A team of several waves meets at barriers, so it has a block to itself."""
        return team.lanes if team.lanes > target.wave_size else self.tuning.threads

    def in_registers(
        self,
        file: str,
        kernel: str,
        team: Team,
        target: Target,
        first: Draft | None = None,
        rounds: int = 1,
        **constants: int,
    ) -> Plan:
        """A launch in which a team holds each segment, after any that come `first`.

        A team takes up to `rounds` segments in turn, as far as that leaves the GPU full.
        """
        own = first or Draft({}, {}, [])
        threads = self.block_for(team, target)
        tiles = ceil_div(self.segments, threads // team.lanes)
        full = target.compute_units * self.tuning.unit_threads // threads
        launch = Launch(kernel, ceil_div(tiles, max(1, min(rounds, tiles // full))))
        oversized = rounds > 1 or launch.tiles > target.max_blocks
        constants = {**team.constants, "NARROW": self.is_narrow, "OVERSIZED": oversized} | constants
        both = own.constants | constants, own.arguments | self.rows_argument
        return self.plan(file, threads, Draft(*both, [*own.launches, launch]))

    def finishing(
        self, segments: int, parts: int, threads: int, lanes: int
    ) -> tuple[Split, dict[str, int]]:
        """The launch that totals each segment's partial results, and its constants."""
        walk = Walk(True, threads, lanes, 1, self.tuning.finish_unroll)
        constants = {"FINISH_LANES": lanes, "FINISH_UNROLL": walk.unroll}
        return walk.in_turns(segments, parts, 1), constants

    def three_launches(
        self, kernels: Sequence[str], reduce: Split, apply: Split, finish_lanes: int
    ) -> Draft:
        """To reduce in parts, finish, and apply."""
        parts, threads = reduce.parts * self.fold, self.tuning.threads
        finish, constants = self.finishing(self.segments, parts, threads, finish_lanes)
        splits = {"reduce": reduce, "finish": finish, "apply": apply}
        launches = [Launch(k, s.tiles) for k, s in zip(kernels, splits.values(), strict=True)]
        return Draft(constants, {name: split.fields for name, split in splits.items()}, launches)
