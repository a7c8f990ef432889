"""Matmul: products of matrices, with NumPy's shapes, quantized operands and an epilogue."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from functools import cached_property
from typing import Any

import numpy as np

from amd_backend.core import formula
from amd_backend.core.arrays import Array
from amd_backend.core.axes import Axis, count, logical_axes
from amd_backend.core.dtypes import (
    DTypeLike,
)
from amd_backend.core.executor import PublicExecutor
from amd_backend.core.formula import CARRIED
from amd_backend.core.function import Function, Out
from amd_backend.core.layout import Layout
from amd_backend.core.operands import Instance, Operand
from amd_backend.core.options import as_integers
from amd_backend.core.plan import Plan
from amd_backend.core.ports import Ports
from amd_backend.core.post_ops import PostOp
from amd_backend.core.quantities import as_group, as_quantity, broadcast
from amd_backend.core.tuning import ProblemClass, up_to
from amd_backend.devices import Target
from amd_backend.loops.tiles import variants as tiles
from amd_backend.loops.tiles.op import QUANTITIES, ProductOp
from amd_backend.loops.tiles.product import Factor, Product
from amd_backend.loops.tiles.vendor import VENDOR_BLAS


class MatmulOp(ProductOp):
    _: KW_ONLY
    group: Sequence[int] | None = None

    variants = (
        tiles.few_rows,
        tiles.few_rows_in_tiles,
        VENDOR_BLAS,
        tiles.small_tiles,
        tiles.large_tiles,
    )

    def declare(self, ports: Ports) -> None:
        element = self.declare_operands(ports)
        for name in QUANTITIES:
            if not ports.layouts[name].shape:
                raise ValueError(f"{name} has no axes; it must have at least one")
        ports.add_result("y", Layout(self._shape, element))
        _ = self._factors, self._first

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

    @cached_property
    def _factors(self) -> list[Factor]:
        """Their axes are numbered as the result's, and k comes after those."""
        rank, has_m, has_n = len(self._shape), len(self.x.shape) > 1, len(self.weights.shape) > 1
        batch = range(rank - has_m - has_n)
        own = {
            "x": [*batch, *[len(batch)] * has_m, rank],
            "weights": [*batch, rank, *[rank - 1] * has_n],
        }
        quantities = {name: getattr(self, name) for name in QUANTITIES["weights"]}
        if self.group is not None and has_n and len(as_integers("group", self.group)) == 1:
            raise ValueError(
                f"group is {self.group}; it must have sizes along K and N, as (128, 1)"
            )
        groups = {"x": (), "weights": as_group(self.group, self.weights, quantities)}
        return [self._factor(name, own[name], groups[name]) for name in QUANTITIES]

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
            for name in QUANTITIES[port]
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

    def problem_class(self, default: Plan) -> ProblemClass:
        """Up to FEW_ROWS, a row's bits must not depend on their number."""
        weights, few = self.weights, tuple(self.variant_names[:2])
        details = f"weights of {weights.element.bits} bits", f"K {up_to(self.x.shape[-1], 4)}"
        if default.variant in few:
            kind = self.class_named(default.variant, *details, f"N {up_to(weights.shape[-1], 4)}")
            return kind._replace(variants=few)
        return self.class_named(
            default.variant, *details, f"y {up_to(self.ports.layouts['y'].size, 4)}"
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
