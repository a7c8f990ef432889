"""How threads are laid over segments: hip_kernels/reductions/held_row.h and walk.h, in Python."""

from typing import Any, NamedTuple

from amd_backend.core.axes import ceil_div
from amd_backend.core.operands import Divisor
from amd_backend.devices import Target

_EXACT_PACKS = 4  # above this, the size classes go in steps of two packs


def registers_for(nbytes: int) -> int:
    return ceil_div(nbytes, 4)


class Team(NamedTuple):
    """The threads that hold one row, and the packs that each holds. It is a size class."""

    lanes: int
    packs: int

    @staticmethod
    def holding(row_packs: int, lanes: int) -> "Team":
        packs = ceil_div(row_packs, lanes)
        return Team(lanes, packs + packs % 2 if packs > _EXACT_PACKS else packs)

    @property
    def constants(self) -> dict[str, int]:
        full = self.packs - (2 if self.packs > _EXACT_PACKS else 1)
        return {"LANES": self.lanes, "PACKS": self.packs, "FULL_PACKS": full}


class Split(NamedTuple):
    """One launch of a Walk."""

    segments: int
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
    """A block's shape as it streams through segments of members."""

    across: bool
    threads: int
    lanes: int
    pack: int
    unroll: int
    """The packs that a thread loads in one round, before it uses any."""

    def strips(self, segments: int) -> int:
        return ceil_div(segments, self.lanes * self.pack if self.across else self._rows)

    def in_chunks(self, segments: int, members: int, rounds: int) -> Split:
        """Each part is this many consecutive rounds."""
        span = rounds * self._round_members
        parts = ceil_div(members, span)
        return Split(
            segments, members, parts, rounds, span, self._round_members, self.strips(segments)
        )

    def in_turns(self, segments: int, members: int, parts: int) -> Split:
        """The parts take rounds in turn, so that together they sweep through memory in order."""
        step = self._round_members
        rounds = ceil_div(members, step * max(parts, 1))
        return Split(segments, members, parts, rounds, step, step * parts, self.strips(segments))

    def filling(self, segments: int, members: int, target: Target, per_unit: int) -> Split:
        """In as many parts as keep the whole GPU busy."""
        blocks = target.compute_units * per_unit
        all_rounds = ceil_div(members, self._round_members)
        rounds = ceil_div(all_rounds, max(1, blocks // max(self.strips(segments), 1)))
        return self.in_turns(segments, members, ceil_div(all_rounds, max(rounds, 1)))

    @property
    def _rows(self) -> int:
        return self.threads // self.lanes

    @property
    def _round_members(self) -> int:
        return self.unroll * (self._rows if self.across else self.lanes * self.pack)
