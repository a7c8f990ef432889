"""Reorder, and the bytes of a Packed."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from amd_backend.core.layout import Layout
from amd_backend.core.post_ops import PostOp
from amd_backend.reference.norm import Values, f64
from amd_backend.reference.post_ops import epilogue


def reorder(
    x: Any,
    *,
    src_scale: Any = None,
    src_zero_point: Any = None,
    dst_scale: Any = None,
    dst_zero_point: Any = None,
    group: Sequence[int] | None = None,
    post_ops: Sequence[PostOp] = (),
    out: Any = None,
) -> dict[str, Values]:
    """y. A layout moves elements in memory, and changes none of them."""
    src_scale, src_zero_point, dst_scale, dst_zero_point = (
        ungrouped(quantity, group, x.shape)
        for quantity in (src_scale, src_zero_point, dst_scale, dst_zero_point)
    )
    y = epilogue(f64(x) - f64(src_zero_point), src_scale, post_ops, dst_scale, out)
    return {"y": y + f64(dst_zero_point)}


def ungrouped(quantity: Any, group: Sequence[int] | None, shape: tuple[int, ...]) -> Any:
    """A scale or zero point with an entry for each element, along the axes where it varies."""
    for axis in range(-min(np.ndim(quantity), len(group or ())), 0):
        if group and quantity.shape[axis] != 1:
            quantity = quantity.take(np.arange(shape[axis]) // group[axis], axis)
    return quantity


def pack(values: np.ndarray[Any, Any], layout: Layout) -> np.ndarray[Any, Any]:
    """The data of a Packed with these values."""
    padded, digits, order = _arrangement(layout)
    whole = np.zeros(padded, layout.element.numpy)
    whole[tuple(map(slice, layout.shape))] = values
    data = np.frombuffer(whole.reshape(digits).transpose(order).tobytes(), np.uint8)
    if layout.element.bits < 8:
        nibbles = np.append(data & 15, np.zeros(data.size % 2, np.uint8))
        return np.asarray(nibbles[::2] | nibbles[1::2] << 4)
    return data.copy()


def unpack(data: np.ndarray[Any, Any], layout: Layout) -> np.ndarray[Any, Any]:
    """The values in a Packed's data."""
    padded, digits, order = _arrangement(layout)
    if layout.element.bits < 8:
        data = np.stack([data & 15, data >> 4], 1).ravel()[: math.prod(padded)]
    stored = np.frombuffer(data.tobytes(), layout.element.numpy).reshape([digits[i] for i in order])
    whole = stored.transpose(np.argsort(order)).reshape(padded)
    return np.asarray(whole[tuple(map(slice, layout.shape))])


def _arrangement(layout: Layout) -> tuple[list[int], list[int], list[int]]:
    """The shape padded to whole blocks, that with each block an axis, and their memory order."""
    outer_order, blocks = layout.format
    padded, digits, names = [], [], []
    for axis, extent in enumerate(layout.shape):
        own = {("block", i): block.size for i, block in enumerate(blocks) if block.axis == axis}
        whole_blocks = -(-extent // math.prod(own.values()))
        padded.append(whole_blocks * math.prod(own.values()))
        digits += [whole_blocks, *own.values()]
        names += [("axis", axis), *own]
    wanted = [("axis", axis) for axis in outer_order] + [("block", i) for i in range(len(blocks))]
    return padded, digits, [names.index(name) for name in wanted]
