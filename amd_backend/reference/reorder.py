"""Reorder, and the bytes of a Packed."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from amd_backend.core.dtypes import DType, DTypeLike, as_dtype, smallest_kept, value_range
from amd_backend.core.layout import Layout
from amd_backend.core.post_ops import PostOp
from amd_backend.reference.norm import Values, f64
from amd_backend.reference.post_ops import epilogue


def reorder(
    x: Any,
    *,
    dtype: DTypeLike = None,
    src_scale: Any = None,
    src_zero_point: Any = None,
    dst_scale: Any = None,
    dst_zero_point: Any = None,
    group: Sequence[int] | None = None,
    post_ops: Sequence[PostOp] = (),
    out: Any = None,
) -> dict[str, Values]:
    """y. A layout moves elements in memory, and changes none of them.

    With `dst_scale="dynamic"` it gives those scales too, for a y of type `dtype`. They are rounded
    as they would be stored in `out["dst_scale"]`, of which only the shape and type matter.
    """
    named = out if isinstance(out, Mapping) else {"y": out}
    results = {}
    if isinstance(dst_scale, str):
        source = {"src_scale": src_scale, "src_zero_point": src_zero_point}
        values = reorder(x, **source, group=group, post_ops=post_ops, out=out)["y"]
        largest = largest_sharing(abs(values), named["dst_scale"].shape, group)
        types = as_dtype(x.dtype if dtype is None else dtype), as_dtype(named["dst_scale"].dtype)
        results["dst_scale"] = dst_scale = dynamic_scale(largest, *types, dst_zero_point)
    src_scale, src_zero_point, dst_scale, dst_zero_point = (
        ungrouped(quantity, group, x.shape)
        for quantity in (src_scale, src_zero_point, dst_scale, dst_zero_point)
    )
    y = epilogue(f64(x) - f64(src_zero_point), src_scale, post_ops, dst_scale, named.get("y"))
    return {"y": y + f64(dst_zero_point), **results}


def largest_sharing(values: Values, shape: tuple[int, ...], group: Sequence[int] | None) -> Values:
    """For each entry of a scale of this shape, the largest of the values that it serves, or 0."""
    entries = ungrouped(np.arange(math.prod(shape)).reshape(shape), group, values.shape)
    largest = np.zeros(math.prod(shape))
    with np.errstate(invalid="ignore"):
        np.maximum.at(largest, np.broadcast_to(entries, values.shape).ravel(), values.ravel())
    return largest.reshape(shape)


def dynamic_scale(largest: Values, y: DType, stored: DType, zero_point: float | None) -> Values:
    """The scale for each largest magnitude, computed in their type and rounded to `stored`."""
    low, high = (end - (zero_point or 0) for end in value_range(y))
    types = stored, as_dtype(largest.dtype)
    limits = max(map(smallest_kept, types)), min(value_range(each)[1] for each in types)
    with np.errstate(over="ignore"):
        scale = f64(np.clip(largest / (min(high, -low) if low else high), *limits))
    if stored.bits == 16:
        digits = 11 if stored.name == "f16" else 8
        unit = np.ldexp(1.0, np.frexp(scale)[1] - digits)
        unit = np.maximum(unit, smallest_kept(stored)) if stored.name == "f16" else unit
        scale = np.ceil(scale / unit) * unit
    scale = f64(scale.astype(stored.numpy))
    return np.where(largest == 0, 1.0, np.where(np.isfinite(largest), scale, largest))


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
