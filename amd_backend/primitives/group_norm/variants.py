"""The variants of group norm."""

import math
from collections.abc import Sequence
from typing import Any

from amd_backend.core.axes import NotSeparableError, ceil_div
from amd_backend.core.operands import Divisor
from amd_backend.core.plan import Launch, Plan
from amd_backend.core.tuning import choice
from amd_backend.devices import Target
from amd_backend.loops.reductions import plans
from amd_backend.loops.reductions.geometry import Walk
from amd_backend.loops.reductions.loop import Draft, ReductionLoop
from amd_backend.loops.reductions.norm import STATISTICS_VALUES, moments_values
from amd_backend.loops.reductions.tuning import ReductionTuning
from amd_backend.primitives.group_norm.groups import GroupLoop
from amd_backend.primitives.layer_norm.variants import rows_in_registers

_SUMS_VALUES = 2  # ShrunkSums, which has one more if the plan rescales
_PROJECTION_VALUES = 4
# With more, each thread would merge so many partial results in a row that they drift.
_MAX_MERGED_CHANNELS = 1 << 16
_STRADDLED = "its groups and an array's blocks do not divide each other"


class GroupNormTuning(ReductionTuning):
    # A team holds a group if its runs are whole sectors. Shorter ones are read by other teams too.
    min_group_run_bytes: int = 32
    # Up to this many pixels, that costs less than a partial result for each channel.
    few_pixels: int = 64
    # Past this size, a group in several runs leaves too few registers for their addresses.
    max_broken_group_bytes: int = 1 << 15
    # Each channel of each sample has a partial result, which must be small beside its pixels...
    min_split_pixels: int = 8
    # ...and all of them must be within one of these.
    max_scratch_bytes: int = 60 << 20
    max_scratch_fraction: float = 0.045
    # Channels-first teams: the lanes for up to so many rounds. Barriers need long channels.
    channel_teams: tuple[tuple[int, int], ...] = ((8, 8), (32, 256))
    # Across channels, a writing pass takes fewer rounds until each unit has this many blocks.
    writing_blocks_per_unit: int = choice(8, 4, 16)
    # Channels first, the writing pass does best with small blocks of work.
    group_writing_bytes: int = choice(32, 64)
    # Up to this many groups, each has a whole block to finish its many partial results.
    few_groups: int = 64
    # Down a channel of whole groups, each element takes seven loads. More of them spill on AMD.
    parameter_unroll: int = 2
    # Backward, a team holds a group of up to this many pixels, in so many registers each.
    max_held_pixels: int = 64
    # Channels last, a group's packs lie a pixel apart, and fewer of those still coalesce.
    max_held_pixels_across: int = 32
    gradient_group_registers: int = choice(16, 32)


def groups_in_registers(loop: GroupLoop, target: Target) -> Plan | str:
    """Layer norm's kernel, with parameters that differ from row to row."""
    tuning = GroupNormTuning.of(target)
    groups, size = loop.groups, loop.groups.x.element.itemsize
    if not groups.members:
        return "there is nothing to hold"
    try:
        rows = loop.seen_as(matrix := groups.by_groups(), target)
    except NotSeparableError:
        return _STRADDLED
    (run, stride), whole = groups.run(matrix), groups.members * size
    if run < groups.members and whole > tuning.max_broken_group_bytes:
        return f"a group's {whole} bytes lie in runs of only {run * size}"
    adjacent = run * size if abs(stride) <= 1 else size
    scattered = adjacent < min(whole, tuning.min_group_run_bytes)
    small = rows.nbytes <= tuning.small_input_bytes or groups.pixels <= tuning.few_pixels
    if scattered and not small:
        return f"only {adjacent} of a group's bytes are adjacent"
    return rows_in_registers(rows, target, alike=False)


def split_channels(loop: GroupLoop, target: Target) -> Plan | str:
    if isinstance(rows := _by_channels(loop, target), str):
        return rows
    given = loop.constants["GLOBAL_STATISTICS"]
    kernels = ("partial_moments", "finish_statistics", "normalize")
    values = moments_values(rows)
    constants, arguments, launches = _in_parts(rows, target, kernels, not given, values)
    if given and "mean" not in loop.arguments:
        launches = launches[-1:]  # there is nothing to save
    arguments |= rows.temporary("statistics", 0 if given else rows.segments, STATISTICS_VALUES)
    file = "group_norm/forward_split.hip"
    plan = rows.plan(file, rows.tuning.threads, Draft(constants, arguments, launches))
    return _if_small(plan, loop, target)


def whole_groups(loop: GroupLoop, target: Target) -> Plan:
    rows = loop.seen_as(loop.groups.in_one_row(), target)
    draft = _team_to_a_group(rows, target, "normalize_groups")
    return rows.plan("group_norm/forward_whole.hip", rows.tuning.threads, draft)


def gradient_groups_in_registers(loop: GroupLoop, target: Target) -> Plan | str:
    tuning, groups = GroupNormTuning.of(target), loop.groups
    most = tuning.max_held_pixels_across if groups.across else tuning.max_held_pixels
    if not (groups.x.size and groups.pixels <= most):
        return f"it is for images of 1 to {most} pixels"
    try:
        rows = loop.seen_as(matrix := groups.by_groups(), target)
    except NotSeparableError:
        return _STRADDLED
    packs = max(1, tuning.gradient_group_registers // rows.pack_registers)
    if (team := rows.team(packs, tuning.threads)).packs > packs:
        return f"{groups.members} elements do not fit in the registers of a block"
    unroll = rows.unroll(tuning.round_bytes, len(rows.input_types))
    walk = Walk(True, rows.block_for(team, target), tuning.column_lanes, rows.pack, unroll)
    channels = _wanted_channels(loop)
    per_unit = tuning.reducing_blocks_per_unit * tuning.threads // walk.threads
    reduce = walk.filling(channels * groups.pixels, groups.samples, target, per_unit)
    parts = reduce.parts * groups.pixels
    finish, constants = rows.finishing(channels, parts, walk.threads, tuning.finish_lanes)
    places = groups.among_pixels_by_channels(matrix)
    arguments: dict[str, Any] = {"columns": reduce.fields, "parameter_finish": finish.fields}
    arguments |= {"members": Divisor(groups.members), "groups": groups.groups}
    arguments |= {"group_place": places.outer, "member_place": places.inner}
    arguments |= rows.temporary("partials", parts * channels, _SUMS_VALUES + rows.rescales)
    launches = [
        Launch("partial_parameter_gradients", reduce.tiles),
        Launch("finish_parameter_gradients", finish.tiles),
    ]
    constants |= {"COLUMN_LANES": walk.lanes, "COLUMN_UNROLL": walk.unroll}
    file, first = "group_norm/backward_in_registers.hip", Draft(constants, arguments, launches)
    return _if_small(rows.in_registers(file, "held_gradients", team, target, first), loop, target)


def gradient_split_channels(loop: GroupLoop, target: Target) -> Plan | str:
    tuning = GroupNormTuning.of(target)
    if isinstance(rows := _by_channels(loop, target), str):
        return rows
    given, channels = loop.constants["GLOBAL_STATISTICS"], _wanted_channels(loop)
    kernels = ("partial_sums", "finish_sums", "input_gradients")
    sums = bool(channels) or not given
    values = _SUMS_VALUES + rows.rescales
    constants, arguments, launches = _in_parts(rows, target, kernels, sums, values)
    parts = arguments["reduce"]["parts"] * loop.groups.samples
    finish, _ = rows.finishing(channels, parts, tuning.threads, constants["FINISH_LANES"])
    launches[1] = Launch(kernels[1], max(finish.tiles, 0 if given else launches[1].tiles))
    arguments["parameter_finish"] = finish.fields
    arguments |= rows.temporary("projections", 0 if given else rows.segments, _PROJECTION_VALUES)
    file = "group_norm/backward_split.hip"
    plan = rows.plan(file, tuning.threads, Draft(constants, arguments, launches))
    return _if_small(plan, loop, target)


def gradient_whole_groups(loop: GroupLoop, target: Target) -> Plan:
    tuning = GroupNormTuning.of(target)
    groups, channels = loop.groups, _wanted_channels(loop)
    rows = loop.seen_as(groups.in_one_row(), target)
    constants, arguments, launches = _team_to_a_group(rows, target, "group_gradients")
    walk = Walk(True, tuning.threads, tuning.column_lanes, 1, tuning.parameter_unroll)
    members = groups.samples * groups.pixels
    reduce = walk.filling(channels, members, target, tuning.reducing_blocks_per_unit)
    unfinished = 0 if reduce.parts == 1 else channels
    finish, more = rows.finishing(
        unfinished, reduce.parts, walk.threads, tuning.gradient_finish_lanes
    )
    constants |= {"COLUMN_LANES": walk.lanes, "COLUMN_UNROLL": walk.unroll, **more}
    arguments |= {"channels": reduce.fields, "parameter_finish": finish.fields}
    arguments |= {"pixels": Divisor(groups.pixels), "members": Divisor(groups.members)}
    arguments |= rows.temporary("partials", reduce.parts * unfinished, _SUMS_VALUES + rows.rescales)
    launches[:0] = [
        Launch("partial_parameter_gradients", reduce.tiles),
        Launch("finish_parameter_gradients", finish.tiles),
    ]
    draft = Draft(constants, arguments, launches)
    return rows.plan("group_norm/backward_whole.hip", walk.threads, draft)


def _wanted_channels(loop: GroupLoop) -> int:
    """Those that have parameter gradients: all or none."""
    return loop.groups.channels if loop.arguments["dscale"] or loop.arguments["dshift"] else 0


def _by_channels(loop: GroupLoop, target: Target) -> ReductionLoop | str:
    """With each group folded into a column for each of its channels: see reductions/fold.h."""
    tuning = GroupNormTuning.of(target)
    groups = loop.groups
    if not groups.x.size:
        return "there is nothing to read"
    if groups.group_channels > _MAX_MERGED_CHANNELS:
        return f"{groups.group_channels} channels in a group are too many to merge"
    quick = groups.members * groups.x.element.itemsize <= tuning.quick_block_bytes
    if quick and groups.pixels < tuning.min_split_pixels:
        return f"{groups.pixels} pixels are too few for each channel to have partial results"
    return loop.seen_as(groups.by_channels(), target, groups.across, groups.group_channels)


def _in_parts(
    rows: ReductionLoop, target: Target, kernels: Sequence[str], sums: bool, partial_values: int
) -> Draft:
    """Unlike batch norm's, these columns are many and often short."""
    tuning = GroupNormTuning.of(target)
    columns, pixels = rows.segments * rows.fold, rows.members // rows.fold
    walk, rounds = plans.walk_for(rows), 1
    unroll = rows.unroll(tuning.large_round_bytes, len(rows.input_types))
    if walk.across:
        walk, per_unit = walk._replace(unroll=unroll), tuning.across_blocks_per_unit
        blocks = target.compute_units * tuning.writing_blocks_per_unit
        rounds = walk.in_chunks(columns, pixels, 1).tiles // blocks
        rounds = max(1, min(rounds, tuning.across_writing_rounds))
    else:
        all_rounds = ceil_div(pixels, walk.pack * walk.unroll)
        lanes = next((n for n, most in tuning.channel_teams if all_rounds <= most), walk.threads)
        walk, per_unit = walk._replace(lanes=lanes), tuning.reducing_blocks_per_unit
        if lanes == walk.threads:
            walk = walk._replace(unroll=rows.unroll(tuning.group_writing_bytes))
    per_unit *= 2 if rows.is_narrow else 1

    reduce = walk._replace(unroll=unroll).filling(columns, sums * pixels, target, per_unit)
    apply = walk.in_chunks(columns, pixels, rounds)
    finish_lanes = 1 if rows.segments <= tuning.few_groups else tuning.finish_lanes
    constants, arguments, launches = rows.three_launches(kernels, reduce, apply, finish_lanes)
    constants |= {"LANES": walk.lanes, "UNROLL": walk.unroll, "REDUCE_UNROLL": unroll}
    constants["FOLDED"] = True
    arguments |= rows.fold_argument
    arguments |= rows.temporary("partials", reduce.parts * columns, partial_values)
    return Draft(constants, arguments, launches)


def _if_small(plan: Plan, loop: GroupLoop, target: Target) -> Plan | str:
    tuning = GroupNormTuning.of(target)
    x, size = loop.groups.x, sum(nbytes for _, nbytes in plan.temporaries.values())
    fraction = tuning.max_scratch_fraction * x.size * x.element.itemsize
    if size > max(tuning.max_scratch_bytes, fraction):
        return f"its partial results would take {size} bytes"
    return plan


def _team_to_a_group(rows: ReductionLoop, target: Target, kernel: str) -> Draft:
    walk = plans.walk_for(rows)
    whole = walk.in_turns(rows.segments, rows.members, 1)
    pieces = walk.in_chunks(rows.segments, rows.members, math.isqrt(whole.rounds) + 1)
    oversized = whole.tiles > target.max_blocks
    constants = {"LANES": walk.lanes, "UNROLL": walk.unroll, "OVERSIZED": oversized}
    arguments = {"whole": whole.fields, "pieces": pieces.fields}
    return Draft(constants, arguments, [Launch(kernel, whole.tiles)])


FORWARD = (groups_in_registers, split_channels, whole_groups)
BACKWARD = (gradient_groups_in_registers, gradient_split_channels, gradient_whole_groups)
