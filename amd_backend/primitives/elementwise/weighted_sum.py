"""The weighted sum of any number of arrays."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from amd_backend.core import formula, promotion
from amd_backend.core.arrays import Array, describe, library_of
from amd_backend.core.calls import DryRun, Operation, Out
from amd_backend.core.dtypes import NUMERIC, DTypeLike
from amd_backend.core.formula import Formula
from amd_backend.core.layout import Layout, layout_from
from amd_backend.core.options import as_number
from amd_backend.core.ports import OutLayouts, Ports
from amd_backend.devices import DeviceLike
from amd_backend.primitives.elementwise.map import Map, Terms, check_range

# Their descriptions must fit in the arguments of one launch.
MAX_ARRAYS = 16


class WeightedSum(Map):
    """`weighted_sum`, planned for up to 16 layouts. `execute` takes the list, and the result y."""

    def __init__(
        self,
        arrays: Sequence[Layout],
        weights: Sequence[float] | None = None,
        *,
        dtype: DTypeLike = None,
        out: OutLayouts = None,
        device: DeviceLike = None,
    ) -> None:
        factors = _as_weights(weights, len(_as_list(arrays)))
        if len(arrays) > MAX_ARRAYS:
            raise ValueError(
                f"arrays has {len(arrays)} layouts; an executor takes up to {MAX_ARRAYS}, and "
                "weighted_sum any number"
            )
        ports, named = Ports("y", out), _by_port(arrays)
        for name, layout in named.items():
            ports.add_input(name, layout, getattr(arrays[0], "shape", None), NUMERIC)
        numbers = {f"weights[{i}]": factor for i, factor in enumerate(factors)}

        def compute(terms: Terms) -> Formula:
            pairs = zip(named, numbers, strict=True)
            products = (formula.binary("mul", terms[a], terms[weight]) for a, weight in pairs)
            return functools.reduce(functools.partial(formula.binary, "add"), products)

        super().__init__(ports, list(named), compute, numbers, dtype, (), device)

    def execute(self, *inputs: Array, stream: Any = None, **arrays: Any) -> None:
        """As for any executor, with the list of arrays as its first input."""
        lists = [*inputs, *([arrays.pop("arrays")] if "arrays" in arrays else [])]
        if len(lists) > 1:
            raise TypeError("WeightedSum.execute takes one list of arrays")
        listed = _by_port(_as_list(lists[0])) if lists else {}
        super().execute(stream=stream, **listed, **arrays)


def _by_port(arrays: Sequence[Any]) -> dict[str, Any]:
    return {f"arrays[{index}]": array for index, array in enumerate(arrays)}


def _as_list(arrays: Any) -> Sequence[Any]:
    if not isinstance(arrays, list | tuple):
        raise TypeError(f"arrays is a {type(arrays).__name__}; it must be a list or a tuple")
    if not arrays:
        raise ValueError("arrays is empty; it must have at least one array")
    return arrays


def _as_weights(weights: Any, count: int) -> tuple[float, ...]:
    if weights is None:
        return (1.0,) * count
    if not (
        isinstance(weights, list | tuple) or (isinstance(weights, np.ndarray) and weights.ndim)
    ):
        raise TypeError(f"weights is {weights!r}; it must be a list of numbers")
    if len(weights) != count:
        raise ValueError(f"weights has {len(weights)} numbers; it must have {count}, like arrays")
    # Adding 0 makes one zero of the two, which a cache key cannot tell apart.
    return tuple(as_number(f"weights[{i}]", weight) + 0 for i, weight in enumerate(weights))


@functools.cache
def _operation(count: int) -> Operation:
    names = tuple(_by_port(range(count)))

    def build(**keywords: Any) -> WeightedSum:
        return WeightedSum([keywords.pop(name) for name in names], **keywords)

    return Operation(build, "y", names, ("weights", "dtype"), required=count)


def weighted_sum(
    arrays: Sequence[Array],
    weights: Sequence[float] | None = None,
    *,
    dtype: DTypeLike = None,
    out: Out = None,
) -> Array:
    """weights[0] * arrays[0] + weights[1] * arrays[1] + ..., from left to right.

    The arrays have one shape, and any types and layouts. Without `weights`, each has weight 1.
    """
    factors = _as_weights(weights, len(_as_list(arrays)))
    if len(arrays) > MAX_ARRAYS:
        return _in_turns(arrays, factors, dtype, out)
    return _operation(len(arrays)).run(tuple(arrays), (factors, dtype), out)[0]["y"]


def _in_turns(
    arrays: Sequence[Array], weights: Sequence[float], dtype: DTypeLike, out: Out
) -> Array:
    """Each launch adds more arrays to a total that is kept in the type of the arithmetic."""
    arrays = [library_of(a, name).materialize(a, name) for name, a in _by_port(arrays).items()]
    given = out.out if isinstance(out, DryRun) else out
    y = given.get("y") if isinstance(given, Mapping) else given
    ports = Ports("y", None if y is None else _layout(y, "out"))
    shape = _layout(arrays[0], "arrays[0]").shape
    for name, array in _by_port(arrays).items():
        ports.add_input(name, _layout(array, name), shape, NUMERIC)
    types = {layout.element for layout in ports.layouts.values()}
    dtype = ports.result_type(dtype, promotion.default_type(types, None), NUMERIC)
    real = promotion.compute_type(types, dtype, None)
    for index, weight in enumerate(weights):
        check_range(f"weights[{index}]", weight, real)
    planning = DryRun(None) if isinstance(out, DryRun) else None
    total = weighted_sum(arrays[:MAX_ARRAYS], weights[:MAX_ARRAYS], dtype=real, out=planning)
    *middle, last = range(MAX_ARRAYS, len(arrays), step := MAX_ARRAYS - 1)
    for start in middle:
        more = slice(start, start + step)
        weighted_sum([total, *arrays[more]], [1, *weights[more]], out=total)
    return weighted_sum([total, *arrays[last:]], [1, *weights[last:]], dtype=dtype, out=out)


def _layout(array: Array, name: str) -> Layout:
    return layout_from(describe(array, name)[0], name)
