"""Reorder: a copy into another memory order or type, with scales and zero points."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, replace
from functools import cached_property
from typing import Any

from amd_backend.core import promotion
from amd_backend.core.arrays import Array
from amd_backend.core.dtypes import (
    CONVERTIBLE,
    F64,
    NUMERIC,
    S64,
    DType,
    DTypeLike,
    arithmetic_type,
)
from amd_backend.core.epilogue import Epilogue
from amd_backend.core.executor import PublicExecutor
from amd_backend.core.function import Function, Out
from amd_backend.core.layout import Layout
from amd_backend.core.op import Op
from amd_backend.core.operands import Operand, Place
from amd_backend.core.options import as_flag, as_integers
from amd_backend.core.plan import Plan
from amd_backend.core.ports import Ports
from amd_backend.core.post_ops import PostOp
from amd_backend.core.promotion import IntegerRange
from amd_backend.core.quantities import Quantity, as_group
from amd_backend.core.tags import parse_tag
from amd_backend.core.tuning import Planner, Variant
from amd_backend.devices import Target
from amd_backend.loops.maps import variants as maps
from amd_backend.loops.maps.loop import MapLoop
from amd_backend.loops.reductions import dynamic_scales


def scales_then_map(op: "ReorderOp", target: Target) -> Plan:
    """Finds the dynamic scales, and then reorders as if they had been given."""
    layouts = op.ports.layouts
    finding = dynamic_scales.steps(op, op.group_sizes, op.dst_zero_point, target)
    given = replace(op, dst_scale=layouts["dst_scale"], out=layouts["y"])
    return Plan([*finding, *given.steps(target, **{port: Place(port) for port in layouts})])


class ReorderOp(Op):
    x: Layout
    layout: str | None = None
    _: KW_ONLY
    dtype: DTypeLike = None
    src_scale: Quantity = None
    src_zero_point: Quantity = None
    dst_scale: Quantity | str = None
    dst_zero_point: Quantity = None
    group: Sequence[int] | None = None
    saturate: bool = True
    post_ops: Sequence[PostOp] = ()

    variants = (*maps.VARIANTS, scales_then_map)
    writes_padding = True

    def declare(self, ports: Ports) -> None:
        x, layout = ports.add_input("x", self.x, types=None), self.layout
        tag = None if layout is None else str(parse_tag(layout, len(x.shape), "layout"))
        asked = Layout(x.shape, ports.result_type(self.dtype, x.element, CONVERTIBLE), tag)
        y = ports.add_result("y", asked, over=["x"])
        if layout is not None and y != asked:
            raise ValueError(f"out is {y}, but layout is {layout!r}; they must agree")
        if self.is_dynamic:
            if self.dst_scale != "dynamic":
                raise ValueError(
                    f'dst_scale is {self.dst_scale!r}; it must be a number, an array or "dynamic"'
                )
            dynamic_scales.declare(ports, self.group_sizes, self.dst_zero_point)
        if not self.moves_bits and x.element not in CONVERTIBLE:
            raise TypeError(
                f"x has type {x.dtype}; to be converted or scaled it must be one of "
                f"{', '.join(map(str, CONVERTIBLE))}"
            )
        as_flag("saturate", self.saturate)

    @property
    def is_dynamic(self) -> bool:
        return isinstance(self.dst_scale, str)

    @property
    def group_sizes(self) -> tuple[int, ...]:
        return as_group(self.group, self.x, self.scales)

    @property
    def scales(self) -> dict[str, Any]:
        zero_points = {"src_zero_point": self.src_zero_point, "dst_zero_point": self.dst_zero_point}
        return super().scales | zero_points

    @cached_property
    def epilogue(self) -> Epilogue:
        given = self.scales | ({"dst_scale": None} if self.is_dynamic else {})
        return Epilogue(self.ports, self.compute_type, self.post_ops, given, self.group_sizes)

    @cached_property
    def compute_type(self) -> DType:
        """x's own, unless integers would lose digits in that."""
        x, y = self.x.element, self.ports.layouts["y"].element
        if x not in NUMERIC or any(value is not None for value in self.scales.values()):
            return arithmetic_type(x)
        result = promotion.after_post_ops(IntegerRange.of_type(x), self.post_ops, self.ports)
        if result and result.exact and result.magnitude > 2**63 and y != S64:
            return F64  # only an s64 result wraps round
        return promotion.compute_type([x], x, result)

    @property
    def moves_bits(self) -> bool:
        computes = self.epilogue or self.is_dynamic
        return not computes and self.x.element == self.ports.layouts["y"].element

    def candidates(self) -> Sequence[Variant | Planner]:
        return (scales_then_map,) if self.is_dynamic else maps.VARIANTS

    def loop(self, target: Target) -> "MapLoop | ReorderOp":
        if self.is_dynamic:
            return self
        x = Operand.of("x", self.x, self.x.shape)
        return MapLoop.of(self, x, target, moves_bits=self.moves_bits, saturate=bool(self.saturate))


class Reorder(PublicExecutor, op=ReorderOp):
    """A reorder, planned for these layouts. Its results are y, and `dst_scale` if dynamic."""


def reorder(
    x: Array,
    layout: str | None = None,
    *,
    dtype: DTypeLike = None,
    src_scale: Array | float | None = None,
    src_zero_point: Array | float | None = None,
    dst_scale: Array | float | str | None = None,
    dst_zero_point: Array | float | None = None,
    group: Sequence[int] | None = None,
    saturate: bool = True,
    post_ops: Sequence[PostOp] = (),
    out: Out = None,
) -> Array:
    """convert(post_ops(src_scale * (x - src_zero_point)) / dst_scale + dst_zero_point).

    `layout` is a format tag such as "nhwc". It names logical axes and changes only the memory
    order, so the result of that one has shape (N, C, H, W) and channels-last strides. With neither
    `layout` nor `out`, the result is row-major. A blocked or 4-bit result is a Packed.

    Scales and zero points are numbers or arrays that broadcast. With `group`, one of their entries
    serves that many elements along each axis. fp8 results saturate unless `saturate` is False.

    `dst_scale="dynamic"` finds scales that fit the values to an 8-bit or 4-bit type, and writes
    them to `out["dst_scale"]`. That array broadcasts too, so its shape says what shares a scale.
    """
    operands = x, src_scale, src_zero_point, dst_scale, dst_zero_point
    options = layout, dtype, None if group is None else as_integers("group", group), saturate
    return _reorder.run(operands, options, out, post_ops)[0]["y"]


_reorder = Function(reorder, ReorderOp)
