"""The plans of batch norm."""

from collections.abc import Sequence
from typing import Any

from amd_backend.core.operands import VECTOR_BYTES
from amd_backend.core.plan import Launch, Plan
from amd_backend.devices import Target
from amd_backend.devices.target import MAX_THREADS
from amd_backend.primitives import tuning
from amd_backend.primitives.geometry import Walk, batch_for, ceil_div, next_power_of_two
from amd_backend.primitives.norm_plans import MOMENTS_REALS, SUMS_REALS, NormProblem

_AFFINE_REALS = 4
_SUMMARY_REALS = 4
_ACROSS = "its packs lie across the channels"
_FOLDED = "its channels are folded into columns"
_NO_SECOND_PASS = "with global statistics there is no second pass to keep the data for"


def channels_in_registers(problem: NormProblem, target: Target) -> Plan | str:
    if problem.constants["GLOBAL_STATISTICS"]:
        return _NO_SECOND_PASS
    return _in_registers(
        problem, target, "batch_norm/forward_in_registers.hip", "normalize_channels"
    )


def channels_in_cache(problem: NormProblem, target: Target) -> Plan | str:
    if problem.constants["GLOBAL_STATISTICS"]:
        return _NO_SECOND_PASS
    return _in_cache(problem, target, "batch_norm/forward_in_cache.hip", "normalize_in_cache")


def split_channels_first(problem: NormProblem, target: Target) -> Plan | str:
    return _ACROSS if problem.constants["ACROSS"] else _forward(problem, target)


def split_channels_last(problem: NormProblem, target: Target) -> Plan | str:
    return _FOLDED if problem.fold > 1 else _forward(problem, target)


def split_folded(problem: NormProblem, target: Target) -> Plan:
    return _forward(problem, target)


def gradient_channels_in_registers(problem: NormProblem, target: Target) -> Plan | str:
    return _in_registers(
        problem, target, "batch_norm/backward_in_registers.hip", "channel_gradients"
    )


def gradient_channels_in_cache(problem: NormProblem, target: Target) -> Plan | str:
    return _in_cache(problem, target, "batch_norm/backward_in_cache.hip", "gradients_in_cache")


def gradient_split_channels_first(problem: NormProblem, target: Target) -> Plan | str:
    return _ACROSS if problem.constants["ACROSS"] else _backward(problem, target)


def gradient_split_channels_last(problem: NormProblem, target: Target) -> Plan | str:
    return _FOLDED if problem.fold > 1 else _backward(problem, target)


def gradient_split_folded(problem: NormProblem, target: Target) -> Plan:
    return _backward(problem, target)


def _in_registers(problem: NormProblem, target: Target, file: str, kernel: str) -> Plan | str:
    if problem.constants["ACROSS"]:
        return _ACROSS
    if not _shares_well(problem, target):
        return f"{problem.groups} channels would leave most compute units idle"
    if isinstance(team := problem.holding_team(tuning.MAX_HELD_REGISTERS), str):
        return team
    return problem.in_registers(file, kernel, team, target)


def _in_cache(problem: NormProblem, target: Target, file: str, kernel: str) -> Plan | str:
    if problem.fold > 1:
        return _FOLDED
    if not problem.nbytes:
        return "there is nothing to read"
    walk = _walk(problem)
    if not walk.across:
        threads = MAX_THREADS if problem.pack_bytes <= VECTOR_BYTES else MAX_THREADS // 2
        walk = walk._replace(threads=threads, lanes=threads)
        suits = _shares_well(problem, target)
    elif problem.nbytes <= tuning.SMALL_INPUT_BYTES:
        walk = walk._replace(lanes=max(1, tuning.SMALL_STRIP_BYTES // problem.pack_bytes))
        suits = problem.nbytes <= walk.strips(problem.groups) * tuning.QUICK_BLOCK_BYTES // 2
    else:
        suits = walk.strips(problem.groups) >= target.compute_units * tuning.ACROSS_BLOCKS_PER_UNIT
    whole = walk.in_turns(problem.groups, problem.members, 1)
    if not suits:
        return f"{problem.groups} channels would leave most compute units idle"
    if (share := problem.nbytes // whole.tiles) > tuning.MAX_CACHED_BYTES:
        return f"the {share} bytes of each block would not stay in the caches"
    oversized = whole.tiles > target.max_blocks
    constants = {"LANES": walk.lanes, "BATCH": walk.batch, "OVERSIZED": oversized}
    launch = Launch(kernel, whole.tiles)
    return problem.plan(file, walk.threads, constants, {"whole": whole.fields}, [launch])


def _shares_well(problem: NormProblem, target: Target) -> bool:
    """Whether a block to each channel fills the GPU, or leaves it idle for less than it saves."""
    units, channel_bytes = target.compute_units, problem.members * problem.streamed[0].itemsize
    nearly = problem.groups >= units * tuning.MIN_BLOCKS_PER_UNIT
    return (
        problem.groups >= units
        or (nearly and channel_bytes <= tuning.MAX_CACHED_BYTES // 2)
        or problem.nbytes <= problem.groups * tuning.QUICK_BLOCK_BYTES
    )


def _walk(problem: NormProblem) -> Walk:
    batch = batch_for(problem.pack_bytes, tuning.BATCH_BYTES)
    if problem.constants["ACROSS"]:
        # Each block leaves a partial result for each column, and few channels are slow to finish.
        widest = tuning.CHANNEL_LANES // (2 if problem.groups < tuning.CHANNEL_LANES else 1)
        widest *= 2 if problem.members // problem.fold < tuning.SHORT_COLUMN_ROWS else 1
        lanes = min(next_power_of_two(problem.groups * problem.fold // problem.pack), widest)
        return Walk(True, tuning.THREADS, lanes, problem.pack, batch)
    # Short channels share a block. Three sizes of team are enough, and keep the modules few.
    batches = ceil_div(problem.members, problem.pack * batch)
    lanes = next((n for n in (4, 32) if batches <= n), tuning.THREADS)
    return Walk(False, tuning.THREADS, lanes, problem.pack, batch)


def _split(
    problem: NormProblem, target: Target, kernels: Sequence[str], summed: int, partial_reals: int
) -> tuple[dict[str, int], dict[str, Any], list[Launch]]:
    """The three steps. The first reads `summed` arrays, and with none it has nothing to do."""
    walk = _walk(problem)
    columns, rows = problem.groups * problem.fold, problem.members // problem.fold
    per_unit, rounds, finish_lanes = tuning.REDUCING_BLOCKS_PER_UNIT, 1, tuning.FINISH_LANES
    if walk.across:
        per_unit = tuning.ACROSS_BLOCKS_PER_UNIT
        rounds = tuning.ACROSS_WRITING_ROUNDS // (1 if summed else 2)
    if problem.fold > 1:  # which multiplies the partial results that each channel has
        finish_lanes = 4 * finish_lanes if problem.groups >= tuning.MANY_CHANNELS else 1

    batch = batch_for(max(summed, 1) * problem.pack_bytes, tuning.LARGE_BATCH_BYTES)
    per_unit *= 2 if problem.is_narrow else 1
    reduce = walk._replace(batch=batch).filling(columns, rows if summed else 0, target, per_unit)
    if walk.across and summed:
        walk = walk._replace(batch=batch_for(problem.pack_bytes, tuning.LARGE_BATCH_BYTES))
    apply = walk.in_chunks(columns, rows, rounds)
    constants, arguments, launches = problem.three_steps(kernels, reduce, apply, finish_lanes)
    constants |= {"LANES": walk.lanes, "BATCH": walk.batch, "REDUCE_BATCH": batch}
    arguments |= problem.take("partials", reduce.parts * columns, partial_reals)
    return constants, arguments, launches


def _forward(problem: NormProblem, target: Target) -> Plan:
    given = problem.constants["GLOBAL_STATISTICS"]
    kernels = ("partial_moments", "finish_statistics", "normalize")
    constants, arguments, launches = _split(
        problem, target, kernels, 0 if given else 1, MOMENTS_REALS
    )
    if given and "workspace_mean" not in problem.arguments:
        launches = launches[-1:]  # there is nothing to save
    if "y" not in problem.arguments:
        launches = launches[:-1]
    arguments |= problem.take("affines", 0 if given else problem.groups, _AFFINE_REALS)
    file = "batch_norm/forward_split.hip"
    return problem.plan(file, tuning.THREADS, constants, arguments, launches)


def _backward(problem: NormProblem, target: Target) -> Plan:
    kernels = ("partial_sums", "finish_sums", "input_gradients")
    summed = 0 if "all_sums" in problem.arguments else 2
    constants, arguments, launches = _split(problem, target, kernels, summed, SUMS_REALS)
    if "dx" not in problem.arguments:
        launches = launches[:-1]
    arguments |= problem.take("summaries", problem.groups, _SUMMARY_REALS)
    file = "batch_norm/backward_split.hip"
    return problem.plan(file, tuning.THREADS, constants, arguments, launches)


FORWARD = (
    channels_in_registers,
    channels_in_cache,
    split_channels_first,
    split_channels_last,
    split_folded,
)
BACKWARD = (
    gradient_channels_in_registers,
    gradient_channels_in_cache,
    gradient_split_channels_first,
    gradient_split_channels_last,
    gradient_split_folded,
)
# Only these can stop after their sums, or start from them.
FORWARD_IN_STAGES, BACKWARD_IN_STAGES = FORWARD[2:], BACKWARD[2:]
