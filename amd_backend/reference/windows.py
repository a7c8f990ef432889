"""What the window primitives have in common."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from amd_backend.reference.norm import Values


def spatial(x: Any, axis: int) -> list[int]:
    return [other for other in range(1, x.ndim) if other != axis % x.ndim]


def each(value: Any, rank: int) -> list[Any]:
    return list(value) if isinstance(value, Sequence) else [value] * rank


class Windows:
    """Windows along some axes of an array of this shape."""

    def __init__(
        self,
        shape: Sequence[int],
        axes: Sequence[int],
        kernel: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
    ) -> None:
        options = kernel, kernel if stride is None else stride, padding, dilation
        self._padded, self._inside = list(shape), [slice(None)] * len(shape)
        self._taps = [[slice(None)] for _ in shape]
        per_axis = zip(axes, *(each(option, len(axes)) for option in options), strict=True)
        for axis, size, step, pad, gap in per_axis:
            before, after = each(pad, 2)
            self._padded[axis] += before + after
            self._inside[axis] = slice(before, before + shape[axis])
            starts = max(self._padded[axis] - (size - 1) * gap, 0)
            self._taps[axis] = [slice(k * gap, k * gap + starts, step) for k in range(size)]
        self.size = math.prod(map(len, self._taps))

    def taps(self, x: Values, padding: float = 0.0) -> Iterator[Values]:
        """For each place in a window, in row-major order, what every window has there."""
        padded = np.full_like(x, padding, shape=self._padded)
        padded[tuple(self._inside)] = x
        return (padded[tap] for tap in itertools.product(*self._taps))

    def sums(self, x: Values) -> Values:
        return sum(self.taps(x))

    def spread(self, gradients: Iterator[Values], like: Values) -> Values:
        """The transpose of `taps`: each gradient goes back to the element in its place."""
        padded = np.zeros_like(like, shape=self._padded)
        for tap, gradient in zip(itertools.product(*self._taps), gradients, strict=False):
            padded[tap] += gradient
        return padded[tuple(self._inside)]
