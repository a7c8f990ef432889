"""The weighted sum of any number of arrays."""

import functools
from collections.abc import Sequence
from dataclasses import KW_ONLY
from functools import cached_property
from typing import Any

import numpy as np

from amd_backend.core import formula
from amd_backend.core.arrays import Array
from amd_backend.core.dtypes import NUMERIC, DTypeLike
from amd_backend.core.executor import PublicExecutor
from amd_backend.core.formula import Formula
from amd_backend.core.function import Function, Out
from amd_backend.core.layout import Layout
from amd_backend.core.operands import Place, temporary
from amd_backend.core.options import as_number
from amd_backend.core.plan import Plan, Step
from amd_backend.core.ports import Ports, as_list, listed_port
from amd_backend.core.tuning import Planner, Variant
from amd_backend.devices import Target
from amd_backend.loops.maps import variants as maps
from amd_backend.loops.maps.elementwise import ElementwiseOp, Inputs, Terms

# Their descriptions must fit in the arguments of one launch.
MAX_AT_ONCE = 16


def in_turns(op: "WeightedSumOp", target: Target) -> Plan:
    """Each launch adds more arrays to a total that is kept in the compute type."""
    y, total = op.ports.layouts["y"], op.arrays[0].dense(op.compute_type)
    pairs = zip(op.arrays, op.factors, strict=True)
    terms = [(Place(listed_port(n)), *term) for n, term in enumerate(pairs)]
    steps: list[Step] = []
    while terms:
        places, layouts, weights = zip(*terms[:MAX_AT_ONCE], strict=True)
        terms = terms[MAX_AT_ONCE:]
        place, result = (temporary("total", total.nbytes), total) if terms else (Place("y"), y)
        ports = {listed_port(n): each for n, each in enumerate(places)}
        steps += WeightedSumOp(layouts, weights, out=result).steps(target, y=place, **ports)
        terms = terms and [(place, total, 1.0), *terms]
    return Plan(steps)


class WeightedSumOp(ElementwiseOp):
    arrays: Sequence[Layout]
    weights: Sequence[float] | None = None
    _: KW_ONLY
    dtype: DTypeLike = None

    variants = (*maps.VARIANTS, in_turns)

    def candidates(self) -> Sequence[Variant | Planner]:
        return (in_turns,) if len(self.arrays) > MAX_AT_ONCE else maps.VARIANTS

    def loop(self, target: Target) -> Any:
        return self if len(self.arrays) > MAX_AT_ONCE else super().loop(target)

    @cached_property
    def factors(self) -> tuple[float, ...]:
        return _as_weights(self.weights, len(as_list(self.arrays)))

    def declare_inputs(self, ports: Ports) -> Inputs:
        numbers = {f"weights[{n}]": factor for n, factor in enumerate(self.factors)}
        for n, layout in enumerate(self.arrays):
            ports.add_input(listed_port(n), layout, getattr(self.arrays[0], "shape", None), NUMERIC)
        return Inputs(list(ports.layouts), numbers)

    def formula(self, terms: Terms) -> Formula:
        """Of the first launch."""
        indices = range(min(len(self.arrays), MAX_AT_ONCE))
        pairs = ((terms[listed_port(n)], terms[f"weights[{n}]"]) for n in indices)
        products = (formula.binary("mul", *pair) for pair in pairs)
        return functools.reduce(functools.partial(formula.binary, "add"), products)


def _as_weights(weights: Any, count: int) -> tuple[float, ...]:
    if weights is None:
        return (1.0,) * count
    if not (
        isinstance(weights, list | tuple) or (isinstance(weights, np.ndarray) and weights.ndim)
    ):
        raise TypeError(f"weights is {weights!r}; it must be a list of numbers")
    if len(weights) != count:
        raise ValueError(f"weights has {len(weights)} numbers; it must have {count}, like arrays")
    # Adding 0 makes one zero of the two, which a cache key cannot tell apart.
    return tuple(as_number(f"weights[{i}]", weight) + 0 for i, weight in enumerate(weights))


class WeightedSum(PublicExecutor, op=WeightedSumOp):
    """`weighted_sum`, planned for a list of layouts. `execute` takes the list, and the result y."""


def weighted_sum(
    arrays: Sequence[Array],
    weights: Sequence[float] | None = None,
    *,
    dtype: DTypeLike = None,
    out: Out = None,
) -> Array:
    """weights[0] * arrays[0] + weights[1] * arrays[1] + ..., from left to right.

    The arrays have one shape, and any types and layouts. Without `weights`, each has weight 1.
    """
    options = _as_weights(weights, len(as_list(arrays))), dtype
    return _weighted_sum.run(arrays, options, out)[0]["y"]


_weighted_sum = Function(weighted_sum, WeightedSumOp)
