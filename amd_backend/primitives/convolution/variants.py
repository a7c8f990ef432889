"""The ways to run the passes of a convolution."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from amd_backend.core.layout import Layout
from amd_backend.core.plan import Kernels, Plan, Step
from amd_backend.devices import Target
from amd_backend.primitives.convolution import direct, staging, tiled
from amd_backend.primitives.convolution.geometry import Filtering
from amd_backend.primitives.convolution.partial import Output


class Passes(NamedTuple):
    filtering: Filtering
    """It gives y, or backward dx."""
    output: Output | None
    """None if that is not wanted."""
    correlation: Filtering | None = None
    """The convolution, not its transpose, whose weights are dweights."""
    dbias: Layout | None = None


def few_channels(passes: Passes, target: Target) -> Plan | str:
    objection = direct.objection(passes.filtering, target)
    return objection or _plan(passes, direct.convolving, direct.correlating, target)


def implicit_product(passes: Passes, target: Target) -> Plan:
    return _plan(passes, tiled.convolving, tiled.correlating, target)


VARIANTS = (few_channels, implicit_product)


def _plan(
    passes: Passes,
    convolving: Callable[[Filtering, Output, Target], Plan],
    correlating: Callable[[Filtering, Target], Plan],
    target: Target,
) -> Plan:
    filtering, output, correlation, dbias = passes
    plans = [convolving(filtering, output, target)] if output else []
    plans += [correlating(correlation, target)] if correlation else []
    plans += [direct.bias_gradient(filtering.source, dbias, filtering, target)] if dbias else []
    plan = Plan.joined(plans)
    return replace(plan, steps=_without_repeated_copies(plan.steps))


def _without_repeated_copies(steps: Iterable[Step]) -> list[Step]:
    """Both gradients may start with the same copy of dy."""
    kept: list[Step] = []
    last_copy = None
    for step in steps:
        if step != last_copy:
            kept.append(step)
        if isinstance(step, Kernels) and step.file == staging.FILE:
            last_copy = step
    return kept
