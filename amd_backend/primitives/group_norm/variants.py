"""The plans of group norm."""

import math
from collections.abc import Sequence

from amd_backend.core.axes import NotSeparableError
from amd_backend.core.operands import Divisor
from amd_backend.core.plan import Launch, Plan
from amd_backend.devices import Target
from amd_backend.primitives import tuning
from amd_backend.primitives.geometry import Walk, batch_for, ceil_div, finishing
from amd_backend.primitives.group_norm.problem import GroupProblem
from amd_backend.primitives.group_plans import walk_for
from amd_backend.primitives.layer_norm.variants import rows_in_registers
from amd_backend.primitives.row_plans import STATISTICS_REALS, RowProblem, Steps

_SUMS_REALS = 2  # ShrunkSums, which has one more if the plan rescales
_PROJECTION_REALS = 4
# With more, each thread would merge so many partial results in a row that they drift.
_MAX_MERGED_CHANNELS = 1 << 16


def groups_in_registers(problem: GroupProblem, target: Target) -> Plan | str:
    """Layer norm's kernel, with parameters that differ from row to row."""
    grouping, size = problem.grouping, problem.grouping.x.element.itemsize
    if not grouping.members:
        return "there is nothing to hold"
    try:
        rows = problem.seen_as(matrix := grouping.by_groups())
    except NotSeparableError:
        return "its groups and an array's blocks do not divide each other"
    (run, stride), whole = grouping.run(matrix), grouping.members * size
    if run < grouping.members and whole > tuning.MAX_BROKEN_GROUP_BYTES:
        return f"a group's {whole} bytes lie in runs of only {run * size}"
    adjacent = run * size if abs(stride) <= 1 else size
    scattered = adjacent < min(whole, tuning.MIN_GROUP_RUN_BYTES)
    small = rows.nbytes <= tuning.SMALL_INPUT_BYTES or grouping.pixels <= tuning.FEW_PIXELS
    if scattered and not small:
        return f"only {adjacent} of a group's bytes are adjacent"
    return rows_in_registers(rows, target)


def split_channels(problem: GroupProblem, target: Target) -> Plan | str:
    if isinstance(rows := _by_channels(problem), str):
        return rows
    given = problem.constants["GLOBAL_STATISTICS"]
    kernels = ("partial_moments", "finish_statistics", "normalize")
    constants, arguments, launches = _in_parts(rows, target, kernels, not given, rows.moments_reals)
    if given and "mean" not in problem.arguments:
        launches = launches[-1:]  # there is nothing to save
    arguments |= rows.take("statistics", 0 if given else rows.groups, STATISTICS_REALS)
    file = "group_norm/forward_split.hip"
    return _if_small(rows.plan(file, tuning.THREADS, constants, arguments, launches), problem)


def whole_groups(problem: GroupProblem, target: Target) -> Plan:
    rows = problem.seen_as(problem.grouping.in_one_row())
    steps = _team_to_a_group(rows, target, "normalize_groups")
    return rows.plan("group_norm/forward_whole.hip", tuning.THREADS, *steps)


def gradient_split_channels(problem: GroupProblem, target: Target) -> Plan | str:
    if isinstance(rows := _by_channels(problem), str):
        return rows
    given, channels = problem.constants["GLOBAL_STATISTICS"], _wanted_channels(problem)
    kernels = ("partial_sums", "finish_sums", "input_gradients")
    sums = bool(channels) or not given
    reals = _SUMS_REALS + rows.rescales
    constants, arguments, launches = _in_parts(rows, target, kernels, sums, reals)
    parts = arguments["reduce"]["parts"] * problem.grouping.samples
    finish, _ = finishing(channels, parts, tuning.THREADS, constants["FINISH_LANES"])
    launches[1] = Launch(kernels[1], max(finish.tiles, 0 if given else launches[1].tiles))
    arguments["parameter_finish"] = finish.fields
    arguments |= rows.take("projections", 0 if given else rows.groups, _PROJECTION_REALS)
    file = "group_norm/backward_split.hip"
    return _if_small(rows.plan(file, tuning.THREADS, constants, arguments, launches), problem)


def gradient_whole_groups(problem: GroupProblem, target: Target) -> Plan:
    grouping, channels = problem.grouping, _wanted_channels(problem)
    rows = problem.seen_as(grouping.in_one_row())
    constants, arguments, launches = _team_to_a_group(rows, target, "group_gradients")
    walk = Walk(True, tuning.THREADS, tuning.COLUMN_LANES, 1, tuning.PARAMETER_BATCH)
    members = grouping.samples * grouping.pixels
    reduce = walk.filling(channels, members, target, tuning.REDUCING_BLOCKS_PER_UNIT)
    unfinished = 0 if reduce.parts == 1 else channels
    finish, more = finishing(unfinished, reduce.parts, walk.threads, tuning.GRADIENT_FINISH_LANES)
    constants |= {"COLUMN_LANES": walk.lanes, "COLUMN_BATCH": walk.batch, **more}
    arguments |= {"channels": reduce.fields, "parameter_finish": finish.fields}
    arguments |= {"pixels": Divisor(grouping.pixels), "members": Divisor(grouping.members)}
    arguments |= rows.take("partials", reduce.parts * unfinished, _SUMS_REALS + rows.rescales)
    launches[:0] = [
        Launch("partial_parameter_gradients", reduce.tiles),
        Launch("finish_parameter_gradients", finish.tiles),
    ]
    return rows.plan("group_norm/backward_whole.hip", walk.threads, constants, arguments, launches)


def _wanted_channels(problem: GroupProblem) -> int:
    """Those that have parameter gradients: all or none."""
    return 0 if {"dscale", "dshift"}.isdisjoint(problem.arguments) else problem.grouping.channels


def _by_channels(problem: GroupProblem) -> RowProblem | str:
    """With each group folded into a column for each of its channels: see common/fold.h."""
    grouping = problem.grouping
    if not grouping.x.size:
        return "there is nothing to read"
    if grouping.group_channels > _MAX_MERGED_CHANNELS:
        return f"{grouping.group_channels} channels in a group are too many to merge"
    quick = grouping.members * grouping.x.element.itemsize <= tuning.QUICK_BLOCK_BYTES
    if quick and grouping.pixels < tuning.MIN_SPLIT_PIXELS:
        return f"{grouping.pixels} pixels are too few for each channel to have partial results"
    return problem.seen_as(grouping.by_channels(), grouping.across, grouping.group_channels)


def _in_parts(
    rows: RowProblem, target: Target, kernels: Sequence[str], sums: bool, partial_reals: int
) -> Steps:
    """Unlike batch norm's, these columns are many and often short."""
    columns, pixels = rows.groups * rows.fold, rows.members // rows.fold
    walk, rounds = walk_for(rows), 1
    batch = batch_for(len(rows.streamed) * rows.pack_bytes, tuning.LARGE_BATCH_BYTES)
    if walk.across:
        walk, per_unit = walk._replace(batch=batch), tuning.ACROSS_BLOCKS_PER_UNIT
        blocks = target.compute_units * tuning.WRITING_BLOCKS_PER_UNIT
        rounds = walk.in_chunks(columns, pixels, 1).tiles // blocks
        rounds = max(1, min(rounds, tuning.ACROSS_WRITING_ROUNDS))
    else:
        batches = ceil_div(pixels, walk.pack * walk.batch)
        lanes = next((n for n, most in tuning.CHANNEL_TEAMS if batches <= most), walk.threads)
        walk, per_unit = walk._replace(lanes=lanes), tuning.REDUCING_BLOCKS_PER_UNIT
        if lanes == walk.threads:
            walk = walk._replace(batch=batch_for(rows.pack_bytes, tuning.GROUP_WRITING_BYTES))
    per_unit *= 2 if rows.is_narrow else 1

    reduce = walk._replace(batch=batch).filling(columns, sums * pixels, target, per_unit)
    apply = walk.in_chunks(columns, pixels, rounds)
    finish_lanes = 1 if rows.groups <= tuning.FEW_GROUPS else tuning.FINISH_LANES
    constants, arguments, launches = rows.three_steps(kernels, reduce, apply, finish_lanes)
    constants |= {"LANES": walk.lanes, "BATCH": walk.batch, "REDUCE_BATCH": batch, "FOLDED": True}
    arguments["fold"] = {"run": Divisor(rows.fold), "groups": Divisor(rows.groups)}
    arguments |= rows.take("partials", reduce.parts * columns, partial_reals)
    return constants, arguments, launches


def _if_small(plan: Plan, problem: GroupProblem) -> Plan | str:
    x, size = problem.grouping.x, plan.scratch.size
    if size > max(tuning.MAX_SCRATCH_BYTES, tuning.MAX_SCRATCH_SHARE * x.size * x.element.itemsize):
        return f"its partial results would take {size} bytes"
    return plan


def _team_to_a_group(rows: RowProblem, target: Target, kernel: str) -> Steps:
    walk = walk_for(rows)
    whole = walk.in_turns(rows.groups, rows.members, 1)
    pieces = walk.in_chunks(rows.groups, rows.members, math.isqrt(whole.rounds) + 1)
    oversized = whole.tiles > target.max_blocks
    constants = {"LANES": walk.lanes, "BATCH": walk.batch, "OVERSIZED": oversized}
    arguments = {"whole": whole.fields, "pieces": pieces.fields}
    return constants, arguments, [Launch(kernel, whole.tiles)]


FORWARD = (groups_in_registers, split_channels, whole_groups)
BACKWARD = (gradient_split_channels, gradient_whole_groups)
