"""The ways to plan the loop of a Reduction, whichever way its packs lie."""

from collections.abc import Sequence

from amd_backend.core.axes import ceil_div, next_power_of_two
from amd_backend.core.operands import VECTOR_BYTES
from amd_backend.core.plan import Launch, Plan
from amd_backend.devices import Target
from amd_backend.devices.target import MAX_THREADS
from amd_backend.loops.reductions.geometry import Walk
from amd_backend.loops.reductions.loop import Draft, ReductionLoop

ACROSS = "its packs lie across the segments"
FOLDED = "its segments are folded into columns"


def in_registers(loop: ReductionLoop, target: Target, file: str, kernel: str) -> Plan | str:
    """One launch, in which a team holds each segment."""
    if loop.constants["ACROSS"]:
        return ACROSS
    if not _fills_the_gpu(loop, target):
        return f"{loop.segments} segments would leave most compute units idle"
    if isinstance(team := loop.holding_team(loop.tuning.max_held_registers), str):
        return team
    return loop.in_registers(file, kernel, team, target)


def in_cache(
    loop: ReductionLoop,
    target: Target,
    file: str,
    kernel: str,
    any_batch: bool = False,
    few_rows: bool = False,
) -> Plan | str:
    """One launch, in which a block goes twice over each segment, or strip of segments.

    With `any_batch`, a segment whose packs lie along it is summed alike however many there are.
    With `few_rows`, strips across segments are narrow, as a small input's are.
    """
    tuning = loop.tuning
    if loop.fold > 1:
        return FOLDED
    if not loop.nbytes:
        return "there is nothing to read"
    walk = walk_for(loop)
    if not walk.across:
        walk = block_to_a_segment(loop)
        suits = any_batch or _fills_the_gpu(loop, target)
    elif few_rows or loop.nbytes <= tuning.small_input_bytes:
        walk = walk._replace(lanes=max(1, tuning.small_strip_bytes // loop.pack_bytes))
        if few_rows and loop.members > tuning.min_deep_strip_rows:
            unroll = loop.unroll(tuning.large_round_bytes, len(loop.input_types))
            walk = walk._replace(threads=2 * walk.threads, unroll=unroll)
        suits = (
            few_rows or loop.nbytes <= walk.strips(loop.segments) * tuning.quick_block_bytes // 2
        )
    else:
        suits = walk.strips(loop.segments) >= target.compute_units * tuning.across_blocks_per_unit
    whole = walk.in_turns(loop.segments, loop.members, 1)
    if not suits:
        return f"{loop.segments} segments would leave most compute units idle"
    if (each := loop.nbytes // whole.tiles) > tuning.max_cached_bytes:
        return f"the {each} bytes of each block would not stay in the caches"
    oversized = whole.tiles > target.max_blocks
    constants = {"LANES": walk.lanes, "UNROLL": walk.unroll, "OVERSIZED": oversized}
    launch = Launch(kernel, whole.tiles)
    return loop.plan(file, walk.threads, Draft(constants, {"whole": whole.fields}, [launch]))


def block_to_a_segment(loop: ReductionLoop) -> Walk:
    threads = MAX_THREADS if loop.pack_bytes <= VECTOR_BYTES else MAX_THREADS // 2
    return Walk(False, threads, threads, loop.pack, loop.unroll(loop.tuning.round_bytes))


def _fills_the_gpu(loop: ReductionLoop, target: Target) -> bool:
    """Whether a block to each segment fills the GPU, or leaves it idle for less than it saves."""
    tuning = loop.tuning
    units, segment_bytes = target.compute_units, loop.members * loop.input_types[0].itemsize
    nearly = loop.segments >= units * tuning.min_blocks_per_unit
    return (
        loop.segments >= units
        or (nearly and segment_bytes <= tuning.max_cached_bytes // 2)
        or loop.nbytes <= loop.segments * tuning.quick_block_bytes
    )


def walk_for(loop: ReductionLoop) -> Walk:
    tuning = loop.tuning
    unroll = loop.unroll(tuning.round_bytes)
    if loop.constants["ACROSS"]:
        # Each block leaves a partial result for each column, and few segments are slow to finish.
        widest = tuning.channel_lanes // (2 if loop.segments < tuning.channel_lanes else 1)
        widest *= 2 if loop.members // loop.fold < tuning.short_column_rows else 1
        lanes = min(next_power_of_two(loop.segments * loop.fold // loop.pack), widest)
        return Walk(True, tuning.threads, lanes, loop.pack, unroll)
    # Short segments share a block. Three sizes of team are enough, and keep the modules few.
    all_rounds = ceil_div(loop.members, loop.pack * unroll)
    lanes = next((n for n in (4, 32) if all_rounds <= n), tuning.threads)
    return Walk(False, tuning.threads, lanes, loop.pack, unroll)


def finish_lanes(loop: ReductionLoop) -> int:
    tuning = loop.tuning
    if loop.fold > 1:  # which multiplies the partial results that each segment has
        return 4 * tuning.finish_lanes if loop.segments >= tuning.many_segments else 1
    return tuning.finish_lanes


def in_parts(
    loop: ReductionLoop,
    target: Target,
    kernels: Sequence[str],
    summed: int,
    partial_values: int,
    any_batch: bool = False,
) -> Draft:
    """Reduce, finish and apply. The first reads `summed` arrays, which may be none."""
    tuning = loop.tuning
    walk = walk_for(loop)
    columns, rows = loop.segments * loop.fold, loop.members // loop.fold
    per_unit, rounds, lanes = tuning.reducing_blocks_per_unit, 1, finish_lanes(loop)
    if walk.across:
        per_unit = tuning.across_blocks_per_unit
        rounds = tuning.across_writing_rounds // (1 if summed else 2)
        # Columns that are many enough to fill the GPU need fewer threads down each.
        while walk.lanes < tuning.max_column_lanes and (
            3 * walk.strips(columns) >= 4 * per_unit * target.compute_units
        ):
            walk = walk._replace(lanes=2 * walk.lanes)

    unroll = loop.unroll(tuning.large_round_bytes, max(summed, 1))
    per_unit *= 2 if loop.is_narrow else 1
    reduce = walk._replace(unroll=unroll).filling(columns, rows if summed else 0, target, per_unit)
    if any_batch and not walk.across:  # as in in_cache
        reduce = walk._replace(unroll=unroll).in_chunks(columns, rows, tuning.row_part_rounds)
    if walk.across and summed:
        walk = walk._replace(unroll=loop.unroll(tuning.large_round_bytes))
        blocks = walk.in_chunks(columns, rows, rounds).tiles
        if summed > 1 and blocks < tuning.min_writing_blocks * target.compute_units:
            rounds = ceil_div(rounds, 2)
    apply = walk.in_chunks(columns, rows, rounds)
    constants, arguments, launches = loop.three_launches(kernels, reduce, apply, lanes)
    constants |= {"LANES": walk.lanes, "UNROLL": walk.unroll, "REDUCE_UNROLL": unroll}
    arguments |= loop.temporary("partials", reduce.parts * columns, partial_values)
    return Draft(constants, arguments, launches)
