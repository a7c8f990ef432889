"""ProductOp: the operands and the types that matmul and convolution have in common."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from functools import cached_property
from typing import Any

from amd_backend.core import promotion
from amd_backend.core.dtypes import (
    CONVERTIBLE,
    F32,
    F64,
    FLOATS,
    NUMERIC,
    S32,
    S64,
    DType,
    DTypeLike,
    arithmetic_type,
    is_integer,
)
from amd_backend.core.layout import Layout
from amd_backend.core.op import Op
from amd_backend.core.options import is_number, python_number
from amd_backend.core.ports import Ports
from amd_backend.core.post_ops import PostOp, as_post_ops
from amd_backend.core.promotion import IntegerRange
from amd_backend.core.quantities import Quantity

OPERAND_TYPES = (*FLOATS, *(element for element in CONVERTIBLE if element.bits <= 8))
QUANTITIES = {
    "x": ("src_scale", "src_zero_point"),
    "weights": ("weights_scale", "weights_zero_point"),
}
# Any sum of bytes that fit in memory is within this. Past s64, huge zero points wrap round.
_SUMS = IntegerRange(-(2**56), 2**56)


class ProductOp(Op):
    x: Layout
    weights: Layout
    bias: Layout | None = None
    _: KW_ONLY
    dtype: DTypeLike = None
    src_scale: Quantity = None
    src_zero_point: Quantity = None
    weights_scale: Quantity = None
    weights_zero_point: Quantity = None
    dst_scale: Quantity = None
    dst_zero_point: Quantity = None
    post_ops: Sequence[PostOp] = ()

    def declare_operands(self, ports: Ports) -> DType:
        """Gives the result's type."""
        for name in QUANTITIES:
            ports.add_input(name, getattr(self, name), types=OPERAND_TYPES)
        if self.bias is not None:
            ports.add_input("bias", self.bias, types=CONVERTIBLE)
        for name in (*QUANTITIES["x"], *QUANTITIES["weights"]):
            if isinstance(value := getattr(self, name), Layout):
                ports.add_input(name, value, types=CONVERTIBLE)
        return ports.result_type(self.dtype, self._default_type(), NUMERIC)

    @property
    def scales(self) -> dict[str, Any]:
        return {"dst_scale": self.dst_scale, "dst_zero_point": self.dst_zero_point}

    @property
    def _terms(self) -> list[Any]:
        return [self.x, self.weights, self.bias, self.src_zero_point, self.weights_zero_point]

    @property
    def _is_scaled(self) -> bool:
        return any(s is not None for s in (self.src_scale, self.weights_scale, self.dst_scale))

    def _default_type(self) -> DType:
        whole = all(map(_has_integer_type, [*self._terms, self.dst_zero_point]))
        if whole and not self._is_scaled and not as_post_ops(self.post_ops):
            return S32
        floats = {self.x.element, self.weights.element} & {*FLOATS}
        return promotion.common_type(floats) if floats else F32

    @cached_property
    def compute_type(self) -> DType:
        operands, y = {self.x.element, self.weights.element}, self.ports.layouts["y"].element
        if not all(map(is_integer, operands)):
            return F64 if F64 in operands else F32
        whole = all(_has_integer_type(t) or (is_number(t) and t % 1 == 0) for t in self._terms)
        plain = whole and not self._is_scaled and self.dst_zero_point is None
        result = promotion.after_post_ops(_SUMS if plain else None, self.post_ops, self.ports)
        return S64 if result and result.exact and result.magnitude < 2**63 else arithmetic_type(y)


def _has_integer_type(value: Any) -> bool:
    if isinstance(value, Layout):
        return is_integer(value.element)
    return value is None or (is_number(value) and isinstance(python_number(value), int))
