"""Reduce: sums, products, extremes, means and norms over any axes."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY
from functools import cached_property

from amd_backend.core import promotion
from amd_backend.core.arrays import Array
from amd_backend.core.dtypes import F64, NUMERIC, S64, DType, DTypeLike, is_integer, value_range
from amd_backend.core.executor import PublicExecutor
from amd_backend.core.function import Function, Out
from amd_backend.core.layout import Layout
from amd_backend.core.op import Op
from amd_backend.core.operands import Matrix
from amd_backend.core.options import as_axes, as_choice, as_flag, as_number, axis_tuple
from amd_backend.core.ports import Ports
from amd_backend.core.post_ops import PostOp
from amd_backend.core.promotion import IntegerRange
from amd_backend.core.tags import Format
from amd_backend.devices import Target
from amd_backend.loops.reductions import totalling
from amd_backend.loops.reductions.norm import INPUT_TYPES, check_eps

OPS = ("max", "min", "sum", "mul", "mean", *totalling.NORMS)


class ReduceOp(Op):
    x: Layout
    op: str
    axis: int | Sequence[int] | None = None
    _: KW_ONLY
    keepdims: bool = False
    p: float = 2
    eps: float = 0
    dtype: DTypeLike = None
    post_ops: Sequence[PostOp] = ()

    variants = totalling.VARIANTS

    def declare(self, ports: Ports) -> None:
        x = ports.add_input("x", self.x, types=INPUT_TYPES)
        if as_choice("op", self.op, OPS) in totalling.EXTREMES and not self._members:
            raise ValueError(
                f"x has shape {x.shape}, with nothing to reduce; {self.op} needs an element"
            )
        shape = tuple(x.shape[logical] if logical in self._kept else 1 for logical in self._shown)
        order = Format(tuple(self._shown.index(a) for a in x.format.order if a in self._shown))
        ports.add_result("y", Layout(shape, self._types[0], str(order)), over=["x"])
        as_number("p", self.p, 1, value_range(self.compute_type)[1])
        check_eps(self.eps, self.compute_type)

    @cached_property
    def _kept(self) -> list[int]:
        rank = len(self.x.shape)
        reduced = range(rank) if self.axis is None else as_axes(self.axis, rank)
        return [logical for logical in range(rank) if logical not in reduced]

    @cached_property
    def _shown(self) -> list[int]:
        """The axes of x that the result has."""
        return list(range(len(self.x.shape))) if as_flag("keepdims", self.keepdims) else self._kept

    @property
    def _members(self) -> int:
        return math.prod(n for logical, n in enumerate(self.x.shape) if logical not in self._kept)

    @cached_property
    def _types(self) -> tuple[DType, DType]:
        """The result's type and the compute type."""
        x, op = self.x.element, self.op
        total = IntegerRange.of_type(x) if op in (*totalling.EXTREMES, "sum", "mul") else None
        if total and op == "sum":
            total = IntegerRange(total.low * self._members, total.high * self._members)
        elif total and op == "mul":
            total = IntegerRange(-(2**64), 2**64)  # past any type
        result = promotion.after_post_ops(total, self.post_ops, self.ports)
        default = promotion.default_type([x], result)
        if op in ("sum", "mul") and is_integer(default):
            default = S64
        element = self.ports.result_type(self.dtype, default, NUMERIC)
        computed = promotion.compute_type([S64 if total and op == "sum" else x], element, result)
        return element, F64 if op == "mul" and computed != S64 else computed

    @property
    def compute_type(self) -> DType:
        return self._types[1]

    def loop(self, target: Target) -> totalling.Totalling:
        totals = totalling.Totals(self.x, self._kept, target)
        axes = [a._replace(logical=self._shown.index(a.logical)) for a in totals.list.inner]
        results = Matrix(self.ports.layouts["y"].shape, (), axes, totals.list.pack)
        operands = self.views(totals.matrix, "x") | self.views(results, "y")
        operands |= self.epilogue.arguments(results)
        return totals.by(self.op, self.compute_type, operands, float(self.p), float(self.eps))


class Reduce(PublicExecutor, op=ReduceOp):
    """A reduction, planned for these layouts. Its result is y."""


def reduce(
    x: Array,
    op: str,
    axis: int | Sequence[int] | None = None,
    *,
    keepdims: bool = False,
    p: float = 2,
    eps: float = 0,
    dtype: DTypeLike = None,
    post_ops: Sequence[PostOp] = (),
    out: Out = None,
) -> Array:
    """convert(post_ops(op of x)), over one axis, several, or by default all.

    `op` is "max", "min", "sum", "mul" or "mean", or a norm. With s the sum of |x|^p,
    "norm_lp_power_p_max" is max(s, eps) and "norm_lp_power_p_sum" is s + eps, and "norm_lp_max" and
    "norm_lp_sum" are their p-th roots.

    Unless `dtype` or `out` gives a type, floats and extremes keep x's. Of integers, sums and
    products are s64, and means and norms are floats.
    """
    if axis is not None and type(axis) is not int:
        axis = axis_tuple(axis)
    return _reduce.run((x,), (op, axis, keepdims, p, eps, dtype), out, post_ops)[0]["y"]


_reduce = Function(reduce, ReduceOp)
