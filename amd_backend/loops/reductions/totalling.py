"""Reductions that only total each segment, whose kernels are built on reductions/totalling.h."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from amd_backend.core.axes import ceil_div, next_power_of_two
from amd_backend.core.dtypes import S64, DType, has_full_range
from amd_backend.core.layout import Layout
from amd_backend.core.operands import Instance
from amd_backend.core.plan import Launch, Plan
from amd_backend.devices import Target
from amd_backend.loops.reductions import plans
from amd_backend.loops.reductions.geometry import Split, Walk
from amd_backend.loops.reductions.loop import Draft, ReductionLoop
from amd_backend.loops.reductions.reduction import Reduction
from amd_backend.loops.reductions.tuning import ReductionTuning

EXTREMES = {"max": "Largest", "min": "Smallest"}
NORMS = ("norm_lp_max", "norm_lp_sum", "norm_lp_power_p_max", "norm_lp_power_p_sum")


class TotalTuning(ReductionTuning):
    # A thread takes whole columns of up to this many members, which spares it any combining.
    max_own_members: int = 32
    # A short row's team has a round for each thread, and fits in any wave, so it needs no barrier.
    short_team_lanes: int = 32
    # Past this many rounds for each of those threads, a row has enough for a whole block.
    short_team_rounds: int = 4
    # Up to this many rounds, one after another, take less time than a second launch.
    max_unsplit_rounds: int = 6
    # Down columns, packs of under 4 bytes need wider strips, and more in flight to cover latency.
    tiny_pack_lanes: int = 64
    tiny_pack_unroll: int = 16


class Totalling(NamedTuple):
    file: str
    """It has the kernels reduce_segments and finish_segments."""
    loop: ReductionLoop
    total_values: int = 1
    """The size of a partial total."""


class Totals(Reduction):
    """Where threads own whole columns, the `list` of results is in packs as well."""

    def __init__(self, x: Layout, kept: Collection[int], target: Target) -> None:
        super().__init__(x, kept)
        self._target = target
        if _is_short(self.across, self.fold, self.members, target):
            self.list = self.list._replace(pack=self.matrix.pack)

    def by(
        self, op: str, compute_type: DType, operands: Mapping[str, Any], p: float, eps: float
    ) -> Totalling:
        """One of reduce's algorithms. The operands are x, and y and an epilogue along the list."""
        p, root = p if op in NORMS else 1.0, op in ("norm_lp_max", "norm_lp_sum")
        power = int(p) if p in (1, 2) else 0
        numbers: tuple[float, ...] = ()
        if op in EXTREMES:
            combiner = EXTREMES[op]
        elif compute_type == S64:
            combiner = "MultiplyModular" if op == "mul" else "AddModular"
        elif op == "mul":
            combiner = "MultiplyScaled"
        elif has_full_range(self.x.element) if power else root:
            # Terms are kept below 2^60, or 2^10 where the root's error grows with their logarithm.
            combiner, numbers = "AddScaled", (p, 2 ** ((60 if power else 10) / p))
        else:
            combiner = "Add"
        arguments = {**operands, "combiner": Instance(f"struct {combiner}", (), numbers)}
        arguments |= {"members": float(self.members), "p": p, "eps": eps}
        arguments["root_of_eps"] = eps ** (1 / p)
        constants = {"MEAN": op == "mean", "NORM": op in NORMS, "POWER": power, "ROOT": root}
        constants["EPS_IS_FLOOR"] = op.endswith("_max")
        loop = self.loop(self._target, compute_type, [self.x.element], constants, arguments)
        return Totalling("reduce/reduce.hip", loop, 1 + combiner.endswith("Scaled"))


def short_columns(totalling: Totalling, target: Target) -> Plan | str:
    loop, tuning = totalling.loop, TotalTuning.of(target)
    if not _is_short(bool(loop.constants["ACROSS"]), loop.fold, loop.members, target):
        return f"its segments are not columns of up to {tuning.max_own_members} members"
    unroll = loop.unroll(tuning.round_bytes, len(loop.input_types))
    walk = Walk(True, tuning.threads, tuning.threads, loop.pack, unroll)
    whole = walk.in_turns(loop.segments, loop.members, 1)
    return _plan(totalling, target, walk, whole, own_columns=True)


def whole_segments(totalling: Totalling, target: Target) -> Plan | str:
    if totalling.loop.fold > 1:
        return plans.FOLDED
    walk, split = _tiles(totalling.loop, target)
    if split.parts > 1:
        return f"{split.segments} segments would leave most compute units idle"
    return _plan(totalling, target, walk, split)


def split_segments(totalling: Totalling, target: Target) -> Plan:
    return _plan(totalling, target, *_tiles(totalling.loop, target))


VARIANTS = (short_columns, whole_segments, split_segments)


def _is_short(across: bool, fold: int, members: int, target: Target) -> bool:
    return across and fold == 1 and members <= TotalTuning.of(target).max_own_members


def _tiles(loop: ReductionLoop, target: Target) -> tuple[Walk, Split]:
    """In one part if that is soon done, and otherwise in as many as fill the GPU."""
    tuning, arrays = TotalTuning.of(target), len(loop.input_types)
    walk = plans.walk_for(loop)._replace(unroll=loop.unroll(tuning.large_round_bytes, arrays))
    per_unit = tuning.across_blocks_per_unit if walk.across else tuning.reducing_blocks_per_unit
    per_unit *= 2 if loop.is_narrow else 1
    if walk.across and loop.pack_bytes < 4:
        lanes = min(next_power_of_two(loop.segments // loop.pack), tuning.tiny_pack_lanes)
        walk = walk._replace(lanes=lanes, unroll=tuning.tiny_pack_unroll // arrays)
        per_unit += per_unit // 2 * loop.rescales  # which takes more arithmetic to hide
    if not walk.across:
        unroll = loop.unroll(tuning.round_bytes, arrays)
        all_rounds = ceil_div(loop.members, loop.pack * unroll)
        walk = walk._replace(lanes=tuning.threads)
        if all_rounds <= tuning.short_team_lanes * tuning.short_team_rounds:
            lanes = min(next_power_of_two(all_rounds), tuning.short_team_lanes)
            walk = walk._replace(lanes=lanes, unroll=unroll)
    columns, rows = loop.segments * loop.fold, loop.members // loop.fold
    whole = walk.in_turns(columns, rows, 1)
    quick = whole.rounds <= tuning.max_unsplit_rounds
    return walk, whole if quick else walk.filling(columns, rows, target, per_unit)


def _plan(
    totalling: Totalling, target: Target, walk: Walk, split: Split, own_columns: bool = False
) -> Plan:
    file, loop, total_values = totalling
    partials = split.parts * loop.fold  # of each segment
    unfinished, lanes = loop.segments * (partials > 1), plans.finish_lanes(loop)
    finish, constants = loop.finishing(unfinished, partials, walk.threads, lanes)
    constants |= {"LANES": walk.lanes, "UNROLL": walk.unroll, "OWN_COLUMNS": own_columns}
    constants |= {"OVERSIZED": split.tiles > target.max_blocks, "TOTAL_VALUES": total_values}
    arguments = {"reduce": split.fields, "finish": finish.fields, **loop.fold_argument}
    arguments |= loop.temporary("partials", unfinished * partials, total_values)
    launches = [Launch("reduce_segments", split.tiles), Launch("finish_segments", finish.tiles)]
    return loop.plan(file, walk.threads, Draft(constants, arguments, launches))
