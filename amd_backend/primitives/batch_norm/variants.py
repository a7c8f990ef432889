"""The plans of batch norm."""

from amd_backend.core.plan import Plan
from amd_backend.devices import Target
from amd_backend.primitives import group_plans, tuning
from amd_backend.primitives.row_plans import RowProblem

_AFFINE_REALS = 4
_SUMS_REALS = 4
_SUMMARY_REALS = 8
_NO_SECOND_PASS = "with global statistics there is no second pass to keep the data for"


def channels_in_registers(problem: RowProblem, target: Target) -> Plan | str:
    if problem.constants["GLOBAL_STATISTICS"]:
        return _NO_SECOND_PASS
    return group_plans.in_registers(
        problem, target, "batch_norm/forward_in_registers.hip", "normalize_channels"
    )


def channels_in_cache(problem: RowProblem, target: Target) -> Plan | str:
    if problem.constants["GLOBAL_STATISTICS"]:
        return _NO_SECOND_PASS
    return group_plans.in_cache(
        problem, target, "batch_norm/forward_in_cache.hip", "normalize_in_cache"
    )


def split_channels_first(problem: RowProblem, target: Target) -> Plan | str:
    return group_plans.ACROSS if problem.constants["ACROSS"] else _forward(problem, target)


def split_channels_last(problem: RowProblem, target: Target) -> Plan | str:
    return group_plans.FOLDED if problem.fold > 1 else _forward(problem, target)


def split_folded(problem: RowProblem, target: Target) -> Plan:
    return _forward(problem, target)


def gradient_channels_in_registers(problem: RowProblem, target: Target) -> Plan | str:
    return group_plans.in_registers(
        problem, target, "batch_norm/backward_in_registers.hip", "channel_gradients"
    )


def gradient_channels_in_cache(problem: RowProblem, target: Target) -> Plan | str:
    return group_plans.in_cache(
        problem, target, "batch_norm/backward_in_cache.hip", "gradients_in_cache"
    )


def gradient_split_channels_first(problem: RowProblem, target: Target) -> Plan | str:
    return group_plans.ACROSS if problem.constants["ACROSS"] else _backward(problem, target)


def gradient_split_channels_last(problem: RowProblem, target: Target) -> Plan | str:
    return group_plans.FOLDED if problem.fold > 1 else _backward(problem, target)


def gradient_split_folded(problem: RowProblem, target: Target) -> Plan:
    return _backward(problem, target)


def _forward(problem: RowProblem, target: Target) -> Plan:
    given = problem.constants["GLOBAL_STATISTICS"]
    kernels = ("partial_moments", "finish_statistics", "normalize")
    summed = 0 if given or "merged" in problem.arguments else 1
    constants, arguments, launches = group_plans.in_parts(
        problem, target, kernels, summed, problem.moments_reals
    )
    if given and "workspace_mean" not in problem.arguments:
        launches = launches[-1:]  # there is nothing to save
    if "y" not in problem.arguments:
        launches = launches[:-1]
    arguments |= problem.take("affines", 0 if given else problem.groups, _AFFINE_REALS)
    file = "batch_norm/forward_split.hip"
    return problem.plan(file, tuning.THREADS, constants, arguments, launches)


def _backward(problem: RowProblem, target: Target) -> Plan:
    kernels = ("partial_sums", "finish_sums", "input_gradients")
    summed = 0 if "all_sums" in problem.arguments else 2
    constants, arguments, launches = group_plans.in_parts(
        problem, target, kernels, summed, _SUMS_REALS
    )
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
