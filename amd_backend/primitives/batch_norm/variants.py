"""The variants of batch norm."""

from amd_backend.core.plan import Plan
from amd_backend.devices import Target
from amd_backend.loops.reductions import plans
from amd_backend.loops.reductions.loop import Draft, ReductionLoop
from amd_backend.loops.reductions.norm import moments_values

SENT_SUMS_VALUES = 6
_AFFINE_VALUES = 4
_SUMS_VALUES = 4  # with their drop
_SUMMARY_VALUES = 8  # six, and padding
_NO_SECOND_PASS = "with global statistics there is no second pass to keep the data for"


def channels_in_registers(loop: ReductionLoop, target: Target) -> Plan | str:
    if loop.constants["GLOBAL_STATISTICS"]:
        return _NO_SECOND_PASS
    return plans.in_registers(
        loop, target, "batch_norm/forward_in_registers.hip", "normalize_channels"
    )


def channels_in_cache(loop: ReductionLoop, target: Target) -> Plan | str:
    if loop.constants["GLOBAL_STATISTICS"]:
        return _NO_SECOND_PASS
    return plans.in_cache(loop, target, "batch_norm/forward_in_cache.hip", "normalize_in_cache")


def split_channels_first(loop: ReductionLoop, target: Target) -> Plan | str:
    return plans.ACROSS if loop.constants["ACROSS"] else _forward(loop, target)


def split_channels_last(loop: ReductionLoop, target: Target) -> Plan | str:
    return plans.FOLDED if loop.fold > 1 else _forward(loop, target)


def split_folded(loop: ReductionLoop, target: Target) -> Plan:
    return _forward(loop, target)


def gradient_channels_in_registers(loop: ReductionLoop, target: Target) -> Plan | str:
    return plans.in_registers(
        loop, target, "batch_norm/backward_in_registers.hip", "channel_gradients"
    )


def gradient_channels_in_cache(loop: ReductionLoop, target: Target) -> Plan | str:
    return plans.in_cache(loop, target, "batch_norm/backward_in_cache.hip", "gradients_in_cache")


def gradient_split_channels_first(loop: ReductionLoop, target: Target) -> Plan | str:
    return plans.ACROSS if loop.constants["ACROSS"] else _backward(loop, target)


def gradient_split_channels_last(loop: ReductionLoop, target: Target) -> Plan | str:
    return plans.FOLDED if loop.fold > 1 else _backward(loop, target)


def gradient_split_folded(loop: ReductionLoop, target: Target) -> Plan:
    return _backward(loop, target)


def _forward(loop: ReductionLoop, target: Target) -> Plan:
    given = loop.constants["GLOBAL_STATISTICS"]
    kernels = ("partial_moments", "finish_statistics", "normalize")
    summed = 0 if given or "merged" in loop.arguments else 1
    constants, arguments, launches = plans.in_parts(
        loop, target, kernels, summed, moments_values(loop)
    )
    if given and "workspace_mean" not in loop.arguments:
        launches = launches[-1:]  # there is nothing to save
    if not loop.has("y"):
        launches = launches[:-1]
    arguments |= loop.temporary("affines", 0 if given else loop.segments, _AFFINE_VALUES)
    draft = Draft(constants, arguments | loop.fold_argument, launches)
    return loop.plan("batch_norm/forward_split.hip", loop.tuning.threads, draft)


def _backward(loop: ReductionLoop, target: Target) -> Plan:
    kernels = ("partial_sums", "finish_sums", "input_gradients")
    summed = 0 if "all_sums" in loop.arguments else 2
    constants, arguments, launches = plans.in_parts(loop, target, kernels, summed, _SUMS_VALUES)
    constants["SENT_SUMS_VALUES"] = SENT_SUMS_VALUES
    if not loop.has("dx"):
        launches = launches[:-1]
    arguments |= loop.temporary("summaries", loop.segments, _SUMMARY_VALUES)
    draft = Draft(constants, arguments | loop.fold_argument, launches)
    return loop.plan("batch_norm/backward_split.hip", loop.tuning.threads, draft)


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
