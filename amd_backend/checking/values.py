"""The data that problems run on: ordinary, or hostile in one of several ways."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from amd_backend.core.dtypes import DType, is_integer, value_range

HostArray = np.ndarray[Any, Any]
Random = np.random.Generator

# Larger arrays repeat their values. A prime, so that the period matches no shape.
_PERIOD = 1_000_003
_NAMES_OF_X = ("x", "a", "arrays[0]")


def _sprinkle(values: HostArray, special: list[float], random: Random) -> HostArray:
    """So few that other rows and channels stay clean, and often on the first element."""
    places = random.integers(0, values.size, len(special))
    places[0] *= random.integers(2)
    values[places] = random.permutation(special)
    return values


_DENORMALS = [1e-39, -3e-42, 2e-7, 1e-310]

# Each takes ordinary values, and a magnitude that is large for their type.
HOSTILE: dict[str, Callable[[HostArray, float, Random], HostArray]] = {
    "large_mean": lambda values, large, random: values + large ** random.uniform(0.3, 0.55),
    "outliers": lambda values, large, random: _sprinkle(values, [large, -large / 3], random),
    "constant": lambda values, large, random: 0 * values + large ** random.uniform(-0.2, 1),
    "edges": lambda values, large, random: _sprinkle(np.rint(8 * values) / 2, _DENORMALS, random),
    "nan": lambda values, large, random: _sprinkle(values, [math.nan], random),
    "infinities": lambda values, large, random: _sprinkle(values, [math.inf, -math.inf], random),
}


def random_values(
    name: str, shape: tuple[int, ...], element: DType, random: Random, hostile: str | None = None
) -> HostArray:
    """Data for an argument: off centre, and positive where it must be. Only x is made hostile."""
    if element.numpy == np.bool_:
        return np.resize(random.random(min(math.prod(shape), _PERIOD)) < 0.5, shape)
    count, (low, high) = min(math.prod(shape), _PERIOD), value_range(element)
    if name.endswith(("variance", "_scale")):
        values = random.uniform(1 if is_integer(element) else 0.25, 4, count)
    elif name.startswith("weights["):  # an RNN's, which is chaotic if they are large
        values = random.uniform(-1, 1, count) / math.sqrt(max(shape[-1], 1))
    elif name == "lengths":
        values = np.floor(random.uniform(0, 4, count) ** 2)
    elif is_integer(element) and not name.endswith("zero_point"):
        values = random.uniform(max(low, -(2**40)), min(high, 2**40) + 1, count) // 1
        if element.bits > 8:  # of every magnitude, or narrower types would only ever saturate
            values //= 2.0 ** random.integers(0, 32, count)
    else:
        values = np.maximum(random.normal(0.5, 2, count), low)
        if hostile and name in _NAMES_OF_X and count:
            values = HOSTILE[hostile](values, min(high / 2, 1e12), random)
    values = np.minimum(values, high).astype(np.int64) if is_integer(element) else values
    return np.resize(values.astype(element.numpy), shape)
