"""Matmul: products of matrices, with NumPy's shapes, quantized operands and an epilogue."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from functools import cached_property
from typing import Any

import numpy as np

from amd_backend.core import formula, promotion
from amd_backend.core.arrays import Array
from amd_backend.core.axes import Axis, count, logical_axes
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
from amd_backend.core.executor import PublicExecutor
from amd_backend.core.formula import CARRIED
from amd_backend.core.function import Function, Out
from amd_backend.core.layout import Layout
from amd_backend.core.op import Op
from amd_backend.core.operands import Instance, Operand
from amd_backend.core.options import as_integers, is_number, python_number
from amd_backend.core.ports import Ports
from amd_backend.core.post_ops import PostOp, as_post_ops
from amd_backend.core.promotion import IntegerRange
from amd_backend.core.quantities import Quantity, as_group, as_quantity, broadcast
from amd_backend.devices import Target
from amd_backend.loops.tiles import variants as tiles
from amd_backend.loops.tiles.product import Factor, Product
from amd_backend.loops.tiles.vendor import VENDOR_BLAS

OPERAND_TYPES = (*FLOATS, *(element for element in CONVERTIBLE if element.bits <= 8))
_QUANTITIES = {
    "x": ("src_scale", "src_zero_point"),
    "weights": ("weights_scale", "weights_zero_point"),
}
# Any sum of bytes that fit in memory is within this. Past s64, huge zero points wrap round.
_SUMS = IntegerRange(-(2**56), 2**56)


class MatmulOp(Op):
    x: Layout
    weights: Layout
    bias: Layout | None = None
    _: KW_ONLY
    dtype: DTypeLike = None
    src_scale: Quantity = None
    src_zero_point: Quantity = None
    weights_scale: Quantity = None
    weights_zero_point: Quantity = None
    group: Sequence[int] | None = None
    dst_scale: Quantity = None
    dst_zero_point: Quantity = None
    post_ops: Sequence[PostOp] = ()

    variants = (
        tiles.few_rows,
        tiles.few_rows_in_tiles,
        VENDOR_BLAS,
        tiles.small_tiles,
        tiles.large_tiles,
    )

    def declare(self, ports: Ports) -> None:
        for name in _QUANTITIES:
            if not ports.add_input(name, getattr(self, name), types=OPERAND_TYPES).shape:
                raise ValueError(f"{name} has no axes; it must have at least one")
        if self.bias is not None:
            ports.add_input("bias", self.bias, types=CONVERTIBLE)
        for name in (*_QUANTITIES["x"], *_QUANTITIES["weights"]):
            if isinstance(value := getattr(self, name), Layout):
                ports.add_input(name, value, types=CONVERTIBLE)
        element = ports.result_type(self.dtype, self._default_type(), NUMERIC)
        ports.add_result("y", Layout(self._shape, element))
        _ = self._factors, self._first

    @property
    def scales(self) -> dict[str, Any]:
        return {"dst_scale": self.dst_scale, "dst_zero_point": self.dst_zero_point}

    @cached_property
    def _shape(self) -> tuple[int, ...]:
        x, weights = self.x.shape, self.weights.shape
        if x[-1] != weights[-min(len(weights), 2)]:
            raise ValueError(
                f"weights has shape {weights}; x has shape {x}, so its "
                f"{'only' if len(weights) == 1 else 'second last'} axis must be {x[-1]} long"
            )
        try:
            batches = np.broadcast_shapes(x[:-2], weights[:-2])
        except ValueError:
            raise ValueError(
                f"weights has shape {weights}; its batch axes must broadcast with x's, {x[:-2]}"
            ) from None
        return *batches, *x[-2:-1], *(weights[-1:] if len(weights) > 1 else ())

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

    @cached_property
    def _factors(self) -> list[Factor]:
        """Their axes are numbered as the result's, and k comes after those."""
        rank, has_m, has_n = len(self._shape), len(self.x.shape) > 1, len(self.weights.shape) > 1
        batch = range(rank - has_m - has_n)
        own = {
            "x": [*batch, *[len(batch)] * has_m, rank],
            "weights": [*batch, rank, *[rank - 1] * has_n],
        }
        quantities = {name: getattr(self, name) for name in _QUANTITIES["weights"]}
        if self.group is not None and has_n and len(as_integers("group", self.group)) == 1:
            raise ValueError(
                f"group is {self.group}; it must have sizes along K and N, as (128, 1)"
            )
        groups = {"x": (), "weights": as_group(self.group, self.weights, quantities)}
        return [self._factor(name, own[name], groups[name]) for name in _QUANTITIES]

    def _factor(self, port: str, logicals: list[int], group: Sequence[int]) -> Factor:
        shape = self.ports.layouts[port].shape
        logicals = logicals[len(logicals) - len(shape) :]

        def placed(item: Operand | Instance) -> Any:
            if not isinstance(item, Operand):
                return item
            moving = {logicals[n]: d for n, d in item.addressing.items() if shape[n] != 1}
            return item._replace(addressing=moving)

        quantities = [
            None
            if value is None
            else placed(as_quantity(name, value, shape, group, self.compute_type))
            for name in _QUANTITIES[port]
            for value in [getattr(self, name)]
        ]
        values = placed(Operand.of(port, self.ports.layouts[port], shape))
        return Factor(values, *quantities) if self.x.shape[-1] else Factor(values)

    @cached_property
    def _first(self) -> Instance:
        if self.bias is None:
            return CARRIED
        return formula.binary(
            "add", CARRIED, formula.read(broadcast("bias", self.bias, self._shape))
        )

    def loop(self, target: Target) -> Product:
        """A batch axis along which only one operand varies counts among that one's lines."""
        (x, weights), y = self._factors, self.ports.layouts["y"]
        rank, depth = len(y.shape), Axis(self.x.shape[-1], len(y.shape))
        axes = logical_axes(y, range(rank))
        n = [axis for axis in axes if axis.logical == rank - 1 and len(self.weights.shape) > 1]
        of_x = [a for a in axes if a not in n and not weights.varies_along(a)]
        of_weights = [a for a in axes if a in n or (a not in of_x and not x.varies_along(a))]
        batches = [a for a in axes if a not in (*of_x, *of_weights)]
        # The kernels store along the columns, stream them past a few rows, and group only them.
        fastest = next((axis for axis in axes if axis.extent > 1), None)
        better = count(of_weights) <= tiles.FEW_ROWS or fastest in of_x
        if better and count(of_x) > tiles.FEW_ROWS and not weights.group(depth):
            return Product(self, target, weights, x, of_weights, of_x, batches, depth, self._first)
        return Product(self, target, x, weights, of_x, of_weights, batches, depth, self._first)


def _has_integer_type(value: Any) -> bool:
    if isinstance(value, Layout):
        return is_integer(value.element)
    return value is None or (is_number(value) and isinstance(python_number(value), int))


class Matmul(PublicExecutor, op=MatmulOp):
    """`matmul`, planned for these layouts. Its result is y."""


def matmul(
    x: Array,
    weights: Array,
    bias: Array | None = None,
    *,
    dtype: DTypeLike = None,
    src_scale: Array | float | None = None,
    src_zero_point: Array | float | None = None,
    weights_scale: Array | float | None = None,
    weights_zero_point: Array | float | None = None,
    group: Sequence[int] | None = None,
    dst_scale: Array | float | None = None,
    dst_zero_point: Array | float | None = None,
    post_ops: Sequence[PostOp] = (),
    out: Out = None,
) -> Array:
    """convert(post_ops(x @ weights + bias) / dst_scale + dst_zero_point).

    The shapes are NumPy's: batches broadcast, and either operand may be a vector. An operand stands
    for scale * (value - zero_point), where x's are `src_scale` and `src_zero_point`. Those
    broadcast to their operand, and with `group` one entry of the weights' serves that many elements
    along each axis.

    Floats are summed in f32, or in f64 for f64, and integers exactly.
    """
    operands = x, weights, bias, src_scale, src_zero_point, weights_scale, weights_zero_point
    options = dtype, None if group is None else as_integers("group", group)
    return _matmul.run((*operands, dst_scale, dst_zero_point), options, out, post_ops)[0]["y"]


_matmul = Function(matmul, MatmulOp)
