"""The ways to plan a problem that comes from Groups, whichever way its packs lie."""

from collections.abc import Sequence

from amd_backend.core.operands import VECTOR_BYTES
from amd_backend.core.plan import Launch, Plan
from amd_backend.devices import Target
from amd_backend.devices.target import MAX_THREADS
from amd_backend.primitives import tuning
from amd_backend.primitives.geometry import Walk, batch_for, ceil_div, next_power_of_two
from amd_backend.primitives.row_plans import RowProblem, Steps

ACROSS = "its packs lie across the groups"
FOLDED = "its groups are folded into columns"


def in_registers(problem: RowProblem, target: Target, file: str, kernel: str) -> Plan | str:
    """One launch, in which a team holds each group."""
    if problem.constants["ACROSS"]:
        return ACROSS
    if not _shares_well(problem, target):
        return f"{problem.groups} groups would leave most compute units idle"
    if isinstance(team := problem.holding_team(tuning.MAX_HELD_REGISTERS), str):
        return team
    return problem.in_registers(file, kernel, team, target)


def in_cache(
    problem: RowProblem, target: Target, file: str, kernel: str, any_batch: bool = False
) -> Plan | str:
    """One launch, in which a block goes twice over each group, or strip of groups.

    With `any_batch`, a group whose packs lie along it is summed alike however many there are.
    """
    if problem.fold > 1:
        return FOLDED
    if not problem.nbytes:
        return "there is nothing to read"
    walk = walk_for(problem)
    if not walk.across:
        threads = MAX_THREADS if problem.pack_bytes <= VECTOR_BYTES else MAX_THREADS // 2
        walk = walk._replace(threads=threads, lanes=threads)
        suits = any_batch or _shares_well(problem, target)
    elif problem.nbytes <= tuning.SMALL_INPUT_BYTES:
        walk = walk._replace(lanes=max(1, tuning.SMALL_STRIP_BYTES // problem.pack_bytes))
        suits = problem.nbytes <= walk.strips(problem.groups) * tuning.QUICK_BLOCK_BYTES // 2
    else:
        suits = walk.strips(problem.groups) >= target.compute_units * tuning.ACROSS_BLOCKS_PER_UNIT
    whole = walk.in_turns(problem.groups, problem.members, 1)
    if not suits:
        return f"{problem.groups} groups would leave most compute units idle"
    if (share := problem.nbytes // whole.tiles) > tuning.MAX_CACHED_BYTES:
        return f"the {share} bytes of each block would not stay in the caches"
    oversized = whole.tiles > target.max_blocks
    constants = {"LANES": walk.lanes, "BATCH": walk.batch, "OVERSIZED": oversized}
    launch = Launch(kernel, whole.tiles)
    return problem.plan(file, walk.threads, constants, {"whole": whole.fields}, [launch])


def _shares_well(problem: RowProblem, target: Target) -> bool:
    """Whether a block to each group fills the GPU, or leaves it idle for less than it saves."""
    units, group_bytes = target.compute_units, problem.members * problem.streamed[0].itemsize
    nearly = problem.groups >= units * tuning.MIN_BLOCKS_PER_UNIT
    return (
        problem.groups >= units
        or (nearly and group_bytes <= tuning.MAX_CACHED_BYTES // 2)
        or problem.nbytes <= problem.groups * tuning.QUICK_BLOCK_BYTES
    )


def walk_for(problem: RowProblem) -> Walk:
    batch = batch_for(problem.pack_bytes, tuning.BATCH_BYTES)
    if problem.constants["ACROSS"]:
        # Each block leaves a partial result for each column, and few groups are slow to finish.
        widest = tuning.CHANNEL_LANES // (2 if problem.groups < tuning.CHANNEL_LANES else 1)
        widest *= 2 if problem.members // problem.fold < tuning.SHORT_COLUMN_ROWS else 1
        lanes = min(next_power_of_two(problem.groups * problem.fold // problem.pack), widest)
        return Walk(True, tuning.THREADS, lanes, problem.pack, batch)
    # Short groups share a block. Three sizes of team are enough, and keep the modules few.
    batches = ceil_div(problem.members, problem.pack * batch)
    lanes = next((n for n in (4, 32) if batches <= n), tuning.THREADS)
    return Walk(False, tuning.THREADS, lanes, problem.pack, batch)


def finish_lanes(problem: RowProblem) -> int:
    if problem.fold > 1:  # which multiplies the partial results that each group has
        return 4 * tuning.FINISH_LANES if problem.groups >= tuning.MANY_CHANNELS else 1
    return tuning.FINISH_LANES


def in_parts(
    problem: RowProblem,
    target: Target,
    kernels: Sequence[str],
    summed: int,
    partial_reals: int,
    any_batch: bool = False,
) -> Steps:
    """Reduce, finish and apply. The first reads `summed` arrays, which may be none."""
    walk = walk_for(problem)
    columns, rows = problem.groups * problem.fold, problem.members // problem.fold
    per_unit, rounds, lanes = tuning.REDUCING_BLOCKS_PER_UNIT, 1, finish_lanes(problem)
    if walk.across:
        per_unit = tuning.ACROSS_BLOCKS_PER_UNIT
        rounds = tuning.ACROSS_WRITING_ROUNDS // (1 if summed else 2)

    batch = batch_for(max(summed, 1) * problem.pack_bytes, tuning.LARGE_BATCH_BYTES)
    per_unit *= 2 if problem.is_narrow else 1
    reduce = walk._replace(batch=batch).filling(columns, rows if summed else 0, target, per_unit)
    if any_batch and not walk.across:  # as in in_cache
        reduce = walk._replace(batch=batch).in_chunks(columns, rows, tuning.ROW_PART_ROUNDS)
    if walk.across and summed:
        walk = walk._replace(batch=batch_for(problem.pack_bytes, tuning.LARGE_BATCH_BYTES))
    apply = walk.in_chunks(columns, rows, rounds)
    constants, arguments, launches = problem.three_steps(kernels, reduce, apply, lanes)
    constants |= {"LANES": walk.lanes, "BATCH": walk.batch, "REDUCE_BATCH": batch}
    arguments |= problem.take("partials", reduce.parts * columns, partial_reals)
    return constants, arguments, launches
