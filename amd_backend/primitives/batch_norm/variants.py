"""The plans of batch norm."""

from amd_backend.core.operands import VECTOR_BYTES
from amd_backend.core.plan import Plan
from amd_backend.devices import Target
from amd_backend.primitives import tuning
from amd_backend.primitives.geometry import Split, Walk, batch_for, ceil_div, next_power_of_two
from amd_backend.primitives.norm_plans import MOMENTS_REALS, SUMMARY_REALS, SUMS_REALS, NormProblem

_AFFINE_REALS = 4
_CHANNELS_LAST = "the channel axis is the fastest in memory"


def channels_in_registers(problem: NormProblem, target: Target) -> Plan | str:
    if problem.constants["GLOBAL_STATISTICS"]:
        return "with global statistics there is no second pass to hold the data for"
    return _in_registers(
        problem, target, "batch_norm/forward_in_registers.hip", "normalize_channels"
    )


def split_channels_first(problem: NormProblem, target: Target) -> Plan | str:
    return _CHANNELS_LAST if problem.constants["CHANNELS_LAST"] else _forward(problem, target)


def split_channels_last(problem: NormProblem, target: Target) -> Plan:
    return _forward(problem, target)


def gradient_channels_in_registers(problem: NormProblem, target: Target) -> Plan | str:
    return _in_registers(
        problem, target, "batch_norm/backward_in_registers.hip", "channel_gradients"
    )


def gradient_split_channels_first(problem: NormProblem, target: Target) -> Plan | str:
    return _CHANNELS_LAST if problem.constants["CHANNELS_LAST"] else _backward(problem, target)


def gradient_split_channels_last(problem: NormProblem, target: Target) -> Plan:
    return _backward(problem, target)


def _in_registers(problem: NormProblem, target: Target, file: str, kernel: str) -> Plan | str:
    if problem.constants["CHANNELS_LAST"]:
        return _CHANNELS_LAST
    nbytes = problem.groups * problem.members * problem.streamed[0].itemsize
    too_few = problem.groups < target.compute_units * tuning.MIN_HELD_CHANNELS_PER_UNIT
    if too_few and nbytes > tuning.SMALL_INPUT_BYTES:
        return f"{problem.groups} channels would leave most compute units idle"
    return problem.in_registers(file, kernel, target)


def _walk(problem: NormProblem) -> Walk:
    batch = batch_for(problem.pack_bytes)
    if problem.constants["CHANNELS_LAST"]:
        widest = tuning.CHANNEL_LANES * max(1, VECTOR_BYTES // problem.pack_bytes)
        lanes = min(next_power_of_two(problem.groups // problem.pack), widest)
        return Walk(True, tuning.THREADS, lanes, problem.pack, batch)
    # Short channels share a block. Three sizes of team are enough, and keep the modules few.
    batches = ceil_div(problem.members, problem.pack * batch)
    lanes = next((n for n in (4, 32) if batches <= n), tuning.THREADS)
    return Walk(False, tuning.THREADS, lanes, problem.pack, batch)


def _writing(problem: NormProblem, walk: Walk) -> Split:
    rounds = tuning.CHANNELS_LAST_WRITING_ROUNDS if walk.across else tuning.WRITING_ROUNDS
    return walk.in_chunks(problem.groups, problem.members, rounds)


def _forward(problem: NormProblem, target: Target) -> Plan:
    walk, channels, given = _walk(problem), problem.groups, problem.constants["GLOBAL_STATISTICS"]
    reduce = walk.filling(channels, 0 if given else problem.members, target)
    apply = _writing(problem, walk)
    kernels = ("partial_moments", "finish_statistics", "normalize")
    constants, arguments, launches = problem.three_steps(
        kernels, reduce, apply, tuning.FINISH_LANES
    )
    if given and "workspace_mean" not in problem.arguments:
        launches = launches[-1:]  # there is nothing to save
    constants |= {"LANES": walk.lanes, "BATCH": walk.batch}
    arguments |= problem.take("partials", reduce.parts * channels, MOMENTS_REALS)
    arguments |= problem.take("affines", 0 if given else channels, _AFFINE_REALS)
    return problem.plan(
        "batch_norm/forward_split.hip", walk.threads, constants, arguments, launches
    )


def _backward(problem: NormProblem, target: Target) -> Plan:
    walk, channels = _walk(problem), problem.groups
    reduce = walk.filling(channels, problem.members, target)
    apply = _writing(problem, walk)
    kernels = ("partial_sums", "finish_sums", "input_gradients")
    constants, arguments, launches = problem.three_steps(
        kernels, reduce, apply, tuning.FINISH_LANES
    )
    constants |= {"LANES": walk.lanes, "BATCH": walk.batch}
    arguments |= problem.take("partials", reduce.parts * channels, SUMS_REALS)
    arguments |= problem.take("summaries", channels, SUMMARY_REALS)
    return problem.plan(
        "batch_norm/backward_split.hip", walk.threads, constants, arguments, launches
    )


FORWARD = (channels_in_registers, split_channels_first, split_channels_last)
BACKWARD = (
    gradient_channels_in_registers,
    gradient_split_channels_first,
    gradient_split_channels_last,
)
