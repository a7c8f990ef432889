"""The type that a result has by default, and the type of the arithmetic that gives it.

A result of integers keeps their type only if that type holds every value that it could take. So
each step of a formula or a post-op is followed with the range of its values.
"""

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from amd_backend.core.dtypes import (
    BOOL,
    F32,
    F64,
    S32,
    S64,
    DType,
    arithmetic_type,
    integer_range,
    is_integer,
)
from amd_backend.core.layout import Layout
from amd_backend.core.operands import Instance, Operand
from amd_backend.core.ports import Ports
from amd_backend.core.post_ops import COMPARISONS, PostOp, as_post_ops


class IntegerRange(NamedTuple):
    """The range of a value that is an integer by nature. For any other value there is None."""

    low: int
    high: int
    exact: bool = True
    """Whether all that it came from were integers too, so that s64 arithmetic can give it."""
    peak: int = 0
    """The largest magnitude among the values that it came from."""

    @property
    def magnitude(self) -> int:
        """The largest that it, or any value on the way to it, can have."""
        return max(self.peak, -self.low, self.high)

    @staticmethod
    def of_type(element: DType) -> "IntegerRange | None":
        if element == BOOL:
            return IntegerRange(0, 1)
        return IntegerRange(*integer_range(element)) if is_integer(element) else None

    @staticmethod
    def of_number(number: float) -> "IntegerRange | None":
        whole = IntegerRange(int(number), int(number)) if number % 1 == 0 else None
        return whole if whole and whole.fits(S64) else None

    def fits(self, element: DType) -> bool:
        low, high = integer_range(element)
        return low <= self.low and self.high <= high


def default_type(inputs: Collection[DType], result: IntegerRange | None) -> DType:
    """The type of a result of these inputs, unless the caller names another."""
    common = common_type(inputs)
    if not is_integer(common):
        return common
    if result is None:
        return float_type(inputs)
    return common if result.fits(common) else S64


def compute_type(inputs: Collection[DType], stored: DType, result: IntegerRange | None) -> DType:
    """The arithmetic that takes these inputs to a result that is `stored` in a type."""
    floating = float_type(types := (*inputs, stored))
    if not (result and result.exact):
        return floating
    if S64 in types and (is_integer(stored) or result.fits(S64)):
        return S64
    if result.magnitude <= 2 ** (np.finfo(floating.numpy).nmant + 1):
        return floating
    return S64 if result.magnitude <= 2**63 else F64


def float_type(types: Collection[DType]) -> DType:
    return F64 if F64 in map(arithmetic_type, types) else F32


def common_type(types: Collection[DType]) -> DType:
    """Floats win over integers, and then wider types. As in NumPy, a float must hold an integer."""
    floats = {element for element in types if not is_integer(element)}
    integers = set(types) - floats
    # A 16-bit float holds any 8-bit integer. No other pair gets by with less than f32.
    bytes_with_floats = all(e.bits == 8 for e in integers) and any(e.bits > 8 for e in floats)
    if floats and integers and not bytes_with_floats:
        floats.add(float_type(integers))
    kept = floats or integers
    widest = {element for element in kept if element.bits == max(e.bits for e in kept)}
    if len(widest) == 1:
        return widest.pop()
    return S32 if widest and not floats else F32


def of_formula(step: Any) -> IntegerRange | None:
    """For a formula that reads all its inputs. A float is no integer, whatever its value."""
    if isinstance(step, Operand):
        return IntegerRange.of_type(step.element)
    if not isinstance(step, Instance):
        return IntegerRange.of_number(int(step)) if isinstance(step, np.integer) else None
    if step.template == "EltwiseOp":
        alpha, beta, x = step.fields
        return _eltwise(step.parameters[0].partition("_")[2], alpha, beta, of_formula(x))
    operands = [of_formula(field) for field in step.fields]
    if step.template == "BinaryOp":
        return _binary(step.parameters[0].partition("_")[2], *operands)
    if step.template == "SelectOp":
        either = _binary("either", *operands[1:])
        return either and either._replace(exact=either.exact and operands[0] is not None)
    return operands[0]


def after_post_ops(
    value: IntegerRange | None, post_ops: Sequence[PostOp], ports: Ports
) -> IntegerRange | None:
    out = ports.requested(ports.main_result)
    for op in as_post_ops(post_ops):
        if op.kind == "eltwise":
            value = _eltwise(op.algorithm, op.numbers[0], op.numbers[1], value)
        elif op.kind == "sum":
            scale, zero_point = map(IntegerRange.of_number, op.numbers)
            old = _binary("sub", IntegerRange.of_type(out.element) if out else None, zero_point)
            value = _binary("add", value, _binary("mul", scale, old))
        elif op.kind == "dropout":
            value = None
        elif op.numbers:
            value = _binary(op.algorithm, value, IntegerRange.of_number(op.numbers[0]))
        elif isinstance(op.operand, Layout):  # Epilogue refuses anything else
            value = _binary(op.algorithm, value, IntegerRange.of_type(op.operand.element))
    return value


def _eltwise(
    algorithm: str, alpha: float, beta: float, x: IntegerRange | None
) -> IntegerRange | None:
    if x is None or algorithm == "round":
        return x
    if algorithm == "relu":
        return _binary("prelu", x, IntegerRange.of_number(alpha))
    if algorithm == "abs":
        return x._replace(low=0, high=max(-x.low, x.high))
    if algorithm == "square":
        return _binary("mul", x, x)
    if algorithm not in ("clip", "clip_v2"):
        return None
    for extreme, bound in (("max", alpha), ("min", beta)):
        if math.isfinite(bound):
            x = _binary(extreme, x, IntegerRange.of_number(bound))
    return x


def _binary(algorithm: str, a: IntegerRange | None, b: IntegerRange | None) -> IntegerRange | None:
    exact = bool(a and b and a.exact and b.exact)
    peak = max(value.magnitude if value else 0 for value in (a, b))
    if algorithm in COMPARISONS:
        return IntegerRange(0, 1, exact, peak)
    if a is None or b is None or algorithm == "div":
        return None
    ends = [(x, y) for x in (a.low, a.high) for y in (b.low, b.high)]
    values = {
        "add": [x + y for x, y in ends],
        "sub": [x - y for x, y in ends],
        "mul": [x * y for x, y in ends],
        "max": list(map(max, ends)),
        "min": list(map(min, ends)),
        "prelu": [a.high, 0, *(min(x, 0) * y for x, y in ends)],
        "either": [a.low, a.high, b.low, b.high],
    }[algorithm]
    return IntegerRange(min(values), max(values), exact, peak)
