"""Scales and zero points: numbers, or arrays that broadcast to what they apply to."""

from collections.abc import Mapping, Sequence
from typing import Any

from amd_backend.core.axes import ceil_div
from amd_backend.core.dtypes import DType, value_range
from amd_backend.core.layout import Layout
from amd_backend.core.operands import Instance, Operand
from amd_backend.core.options import as_integers, as_number, is_number
from amd_backend.core.ports import require_layout

Quantity = Layout | float | None
"""A scale or a zero point, as an executor's constructor takes it."""


def as_quantity(
    name: str, value: Any, shape: tuple[int, ...], group: Sequence[int], compute_type: DType
) -> Operand | Instance:
    """With a `group`, one entry of an array serves that many elements along each axis."""
    if isinstance(value, Layout):
        return broadcast(name, value, shape, group)
    if not is_number(value):
        raise TypeError(
            f"{name} is a {type(value).__name__}; it must be a number or an array (for an "
            "executor, its Layout)"
        )
    number = as_number(name, value, *value_range(compute_type))
    if name == "dst_scale" and not compute_type.numpy.type(number):
        raise ValueError(f"dst_scale is {value}; the result is divided by it, so it cannot be 0")
    return Instance("Number", (), (number,))


def broadcast(
    name: str, layout: Layout, shape: tuple[int, ...], group: Sequence[int] = ()
) -> Operand:
    """Refuses an array that does not broadcast to the shape, or to its groups."""
    wanted = tuple(map(ceil_div, shape, group)) if group else shape
    pairs = zip(reversed(require_layout(name, layout).shape), reversed(wanted), strict=False)
    if len(layout.shape) > len(wanted) or any(n not in (1, full) for n, full in pairs):
        groups = f", which is {shape} in groups of {tuple(group)}" if group else ""
        raise ValueError(f"{name} has shape {layout.shape}; it must broadcast to {wanted}{groups}")
    return Operand.of(name, layout, shape, group=group)


def as_group(group: Any, x: Layout, quantities: Mapping[str, Any]) -> tuple[int, ...]:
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
