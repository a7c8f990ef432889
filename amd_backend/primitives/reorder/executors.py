"""The executor of reorder."""

from collections.abc import Sequence
from typing import Any

from amd_backend.core import promotion
from amd_backend.core.dtypes import (
    CONVERTIBLE,
    F64,
    NUMERIC,
    S64,
    DType,
    DTypeLike,
    arithmetic_type,
)
from amd_backend.core.epilogue import Epilogue, Quantity
from amd_backend.core.executor import Executor
from amd_backend.core.layout import Layout
from amd_backend.core.operands import Operand
from amd_backend.core.options import as_flag, as_integers
from amd_backend.core.ports import OutLayouts, Ports
from amd_backend.core.post_ops import PostOp
from amd_backend.core.tags import parse_tag
from amd_backend.devices import DeviceLike
from amd_backend.primitives.reorder import variants
from amd_backend.primitives.reorder.problem import ReorderProblem


class Reorder(Executor):
    """A reorder, planned for these layouts. Its result is y."""

    _variants = variants.VARIANTS
    _writes_padding = True

    def __init__(
        self,
        x: Layout,
        layout: str | None = None,
        *,
        dtype: DTypeLike = None,
        src_scale: Quantity = None,
        src_zero_point: Quantity = None,
        dst_scale: Quantity = None,
        dst_zero_point: Quantity = None,
        group: Sequence[int] | None = None,
        saturate: bool = True,
        post_ops: Sequence[PostOp] = (),
        out: OutLayouts = None,
        device: DeviceLike = None,
    ) -> None:
        ports = Ports("y", out)
        ports.add_input("x", x, types=None)
        tag = None if layout is None else str(parse_tag(layout, len(x.shape), "layout"))
        asked = Layout(x.shape, ports.result_type(dtype, x.element, CONVERTIBLE), tag)
        y = ports.add_result("y", asked, over=["x"])
        if layout is not None and y != asked:
            raise ValueError(f"out is {y}, but layout is {layout!r}; they must agree")

        quantities = {
            "src_scale": src_scale,
            "src_zero_point": src_zero_point,
            "dst_scale": dst_scale,
            "dst_zero_point": dst_zero_point,
        }
        real = _arithmetic_type(ports, post_ops, quantities)
        epilogue = Epilogue(ports, real, post_ops, quantities, _as_group(group, x, quantities))
        moves_bits = x.element == y.element and not epilogue
        if not moves_bits and x.element not in CONVERTIBLE:
            raise TypeError(
                f"x has type {x.dtype}; to be converted or scaled it must be one of "
                f"{', '.join(map(str, CONVERTIBLE))}"
            )

        source, saturate = Operand.of("x", x, x.shape), as_flag("saturate", saturate)
        problem = ReorderProblem.of(source, "y", y, epilogue, real, moves_bits, saturate)
        super().__init__(problem, ports, device)


def _arithmetic_type(
    ports: Ports, post_ops: Sequence[PostOp], quantities: dict[str, Quantity]
) -> DType:
    """x's own, unless whole values would lose digits in that."""
    x, y = (ports.layouts[port].element for port in "xy")
    if x not in NUMERIC or any(value is not None for value in quantities.values()):
        return arithmetic_type(x)
    result = promotion.after_post_ops(promotion.Whole.of_type(x), post_ops, ports)
    if result and result.exact and result.magnitude > 2**63 and y != S64:
        return F64  # only an s64 result wraps round
    return promotion.compute_type([x], x, result)


def _as_group(group: Any, x: Layout, quantities: dict[str, Quantity]) -> tuple[int, ...]:
    """A size for each axis. Like a shape that broadcasts, a short group leaves out the first."""
    if group is None:
        return ()
    sizes, rank = as_integers("group", group), len(x.shape)
    if len(sizes) > rank or min(sizes, default=1) < 1:
        raise ValueError(
            f"group is {sizes}; it must be up to {rank} positive sizes, one for each axis"
        )
    if all(quantity is None for quantity in quantities.values()):
        raise ValueError(
            f"group is {sizes}, but there is no scale or zero point for it to apply to"
        )
    padded = (1,) * (rank - len(sizes)) + sizes
    return tuple(min(size, max(extent, 1)) for size, extent in zip(padded, x.shape, strict=True))
