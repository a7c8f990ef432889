"""How threads are laid over rows: hip_kernels/common/held_row.h and walk.h, seen from Python."""

from typing import Any, NamedTuple

from amd_backend.core.dtypes import DType
from amd_backend.core.operands import VECTOR_BYTES, Divisor
from amd_backend.devices import Target
from amd_backend.primitives import tuning

_EXACT_PACKS = 4  # above this, the size classes go in steps of two packs


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def next_power_of_two(n: int) -> int:
    return 1 << max(n - 1, 0).bit_length()


def registers_for(nbytes: int) -> int:
    return ceil_div(nbytes, 4)


def pack_for(element: DType, run: int) -> int:
    """The elements in a pack, for data that is contiguous in runs of this length.

    The widest has at least four elements, because the ReLU record spends a byte on each pack.
    """
    widest = min(8, max(4, VECTOR_BYTES // element.itemsize))
    return next(pack for pack in (widest, widest // 2, widest // 4, 1) if run % pack == 0)


class Team(NamedTuple):
    """The threads that hold one row, and the packs that each holds. It is a size class."""

    lanes: int
    packs: int

    @staticmethod
    def for_row(row_packs: int, pack_bytes: int, packs_each: int, max_lanes: int) -> "Team":
        """The smallest team whose threads need no more than `packs_each`, or else the largest."""
        coalescing = min(tuning.MIN_TEAM_BYTES // pack_bytes, tuning.MIN_TEAM_LANES)
        coalescing = min(coalescing, next_power_of_two(row_packs))
        lanes = min(max(next_power_of_two(ceil_div(row_packs, packs_each)), coalescing), max_lanes)
        packs = ceil_div(row_packs, lanes)
        return Team(lanes, packs + packs % 2 if packs > _EXACT_PACKS else packs)

    def threads(self, target: Target) -> int:
        """Teams of several waves meet at barriers, so each has a block to itself."""
        return self.lanes if self.lanes > target.wave_size else tuning.THREADS

    @property
    def constants(self) -> dict[str, int]:
        full = self.packs - (2 if self.packs > _EXACT_PACKS else 1)
        return {"LANES": self.lanes, "PACKS": self.packs, "FULL_PACKS": full}


class Split(NamedTuple):
    """One launch of a Walk."""

    groups: int
    members: int
    parts: int
    rounds: int
    part_step: int
    round_step: int
    strips: int

    @property
    def tiles(self) -> int:
        return self.strips * self.parts

    @property
    def fields(self) -> dict[str, Any]:
        return {**self._asdict(), "strips": Divisor(self.strips)}


class Walk(NamedTuple):
    """A block's shape as it streams through groups of members."""

    across: bool
    threads: int
    lanes: int
    pack: int
    batch: int

    def strips(self, groups: int) -> int:
        return ceil_div(groups, self.lanes * self.pack if self.across else self._rows)

    def in_chunks(self, groups: int, members: int, rounds: int) -> Split:
        """Each part is `rounds` consecutive batches."""
        span = rounds * self._batch_members
        parts = ceil_div(members, span)
        return Split(groups, members, parts, rounds, span, self._batch_members, self.strips(groups))

    def in_turns(self, groups: int, members: int, parts: int) -> Split:
        """The parts take batches in turn, so that together they sweep through memory in order."""
        step = self._batch_members
        rounds = ceil_div(members, step * max(parts, 1))
        return Split(groups, members, parts, rounds, step, step * parts, self.strips(groups))

    def filling(self, groups: int, members: int, target: Target, per_unit: int) -> Split:
        """In as many parts as keep the whole GPU busy."""
        blocks = target.compute_units * per_unit
        batches = ceil_div(members, self._batch_members)
        rounds = ceil_div(batches, max(1, blocks // max(self.strips(groups), 1)))
        return self.in_turns(groups, members, ceil_div(batches, max(rounds, 1)))

    @property
    def _rows(self) -> int:
        return self.threads // self.lanes

    @property
    def _batch_members(self) -> int:
        return self.batch * (self._rows if self.across else self.lanes * self.pack)


def batch_for(pack_bytes: int, batch_bytes: int) -> int:
    """How many packs a streaming thread loads at once."""
    return max(1, min(tuning.MAX_BATCH, batch_bytes // pack_bytes))


def finishing(groups: int, parts: int, threads: int, lanes: int) -> tuple[Split, dict[str, int]]:
    """The launch that totals each group's partial results, and its constants."""
    walk = Walk(True, threads, lanes, 1, tuning.FINISH_BATCH)
    return walk.in_turns(groups, parts, 1), {"FINISH_LANES": lanes, "FINISH_BATCH": walk.batch}
