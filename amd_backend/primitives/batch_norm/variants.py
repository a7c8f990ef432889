"""The variants of batch norm, which are the same forward and backward."""

from amd_backend.core.plan import Plan
from amd_backend.core.tuning import Variant
from amd_backend.devices import Target
from amd_backend.loops.reductions import plans
from amd_backend.loops.reductions.loop import Draft, ReductionLoop
from amd_backend.loops.reductions.norm import moments_values

SENT_SUMS_VALUES = 6
_AFFINE_VALUES = 4
_SUMS_VALUES = 4  # with their drop
_SUMMARY_VALUES = 8  # six, and padding
_SMOOTH_VALUES = 4  # more in a summary
_NO_SECOND_PASS = "with global statistics there is no second pass to keep the data for"


def channels_in_registers(loop: ReductionLoop, target: Target) -> Plan | str:
    if "dy" in loop.arguments:
        file, kernel = "batch_norm/backward_in_registers.hip", "channel_gradients"
    elif loop.constants["GLOBAL_STATISTICS"]:
        return _NO_SECOND_PASS
    else:
        file, kernel = "batch_norm/forward_in_registers.hip", "normalize_channels"
    return plans.in_registers(loop, target, file, kernel)


def channels_in_cache(loop: ReductionLoop, target: Target) -> Plan | str:
    if "dy" in loop.arguments:
        file, kernel = "batch_norm/backward_in_cache.hip", "gradients_in_cache"
    elif loop.constants["GLOBAL_STATISTICS"]:
        return _NO_SECOND_PASS
    else:
        file, kernel = "batch_norm/forward_in_cache.hip", "normalize_in_cache"
    tuning, nbytes = loop.tuning, loop.segments * loop.members * loop.input_types[0].itemsize
    rows = loop.members * len(loop.input_types)
    few_rows = rows <= tuning.small_batch_rows and nbytes <= tuning.small_batch_bytes
    return plans.in_cache(loop, target, file, kernel, few_rows=few_rows)


def split_channels_first(loop: ReductionLoop, target: Target) -> Plan | str:
    return plans.ACROSS if loop.constants["ACROSS"] else split_folded(loop, target)


def split_channels_last(loop: ReductionLoop, target: Target) -> Plan | str:
    return plans.FOLDED if loop.fold > 1 else split_folded(loop, target)


def split_folded(loop: ReductionLoop, target: Target) -> Plan:
    return (_backward if "dy" in loop.arguments else _forward)(loop, target)


def _forward(loop: ReductionLoop, target: Target) -> Plan:
    given = loop.constants["GLOBAL_STATISTICS"]
    kernels = ("partial_moments", "finish_statistics", "normalize")
    summed = 0 if given or "merged" in loop.arguments else 1
    constants, arguments, launches = plans.in_parts(
        loop, target, kernels, summed, moments_values(loop)
    )
    if given and not any(map(loop.arguments.get, ("mean", "kept_mean"))):
        launches = launches[-1:]  # there is nothing to save
    if not loop.has("y"):
        launches = launches[:-1]
    arguments |= loop.temporary("affines", 0 if given else loop.segments, _AFFINE_VALUES)
    draft = Draft(constants, arguments | loop.fold_argument, launches)
    return loop.plan("batch_norm/forward_split.hip", loop.tuning.threads, draft)


def _backward(loop: ReductionLoop, target: Target) -> Plan:
    kernels = ("partial_sums", "finish_sums", "input_gradients")
    summed = 0 if "all_sums" in loop.arguments or not loop.has("x") else 2
    constants, arguments, launches = plans.in_parts(loop, target, kernels, summed, _SUMS_VALUES)
    constants["SENT_SUMS_VALUES"] = SENT_SUMS_VALUES
    if not loop.has("dx"):
        launches = launches[:-1]
    values = _SUMMARY_VALUES + _SMOOTH_VALUES * ("kept_bias" in loop.arguments)
    arguments |= loop.temporary("summaries", loop.segments, values)
    draft = Draft(constants, arguments | loop.fold_argument, launches)
    return loop.plan("batch_norm/backward_split.hip", loop.tuning.threads, draft)


# Only these can stop after their sums, or start from them.
FORWARD_IN_STAGES = (split_channels_first, split_channels_last, split_folded)
FORWARD = (channels_in_registers, channels_in_cache, *FORWARD_IN_STAGES)
BACKWARD = [Variant(planner, prefix="gradient_") for planner in FORWARD]
BACKWARD_IN_STAGES = BACKWARD[-len(FORWARD_IN_STAGES) :]
