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
    return list(value) if isinstance(value, Sequence) and value != "same" else [value] * rank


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
        ceil_mode: bool = False,
    ) -> None:
        options = kernel, kernel if stride is None else stride, padding, dilation
        self._padded, self._inside = list(shape), [slice(None)] * len(shape)
        self._within = list(self._inside)  # the inputs and the padding
        self._taps = [[slice(None)] for _ in shape]
        per_axis = zip(axes, *(each(option, len(axes)) for option in options), strict=True)
        for axis, size, step, pad, gap in per_axis:
            before, after = each(pad, 2)
            self._padded[axis] += before + after
            self._inside[axis] = slice(before, before + shape[axis])
            starts = self._padded[axis] - (size - 1) * gap
            self._within[axis] = slice(self._padded[axis])
            last = math.ceil((starts - 1) / step) * step
            if ceil_mode and starts <= last < before + shape[axis]:
                self._padded[axis] += last + 1 - starts
                starts = last + 1
            starts = max(starts, 0)
            self._taps[axis] = [slice(k * gap, k * gap + starts, step) for k in range(size)]
        self.size = math.prod(map(len, self._taps))

    def taps(self, x: Values, padding: float = 0.0) -> Iterator[Values]:
        """For each place in a window, in row-major order, what every window has there."""
        padded = np.full_like(x, padding, shape=self._padded)
        padded[tuple(self._inside)] = x
        return (padded[tap] for tap in itertools.product(*self._taps))

    def sums(self, x: Values) -> Values:
        return sum(self.taps(x))

    def sizes(self, like: Values) -> Values:
        """Of each window, with its padding but without what overhangs that."""
        ones = np.zeros_like(like, shape=self._padded)
        ones[tuple(self._within)] = 1
        return sum(ones[tap] for tap in itertools.product(*self._taps))

    def spread(self, gradients: Iterator[Values], like: Values) -> Values:
        """The transpose of `taps`: each gradient goes back to the element in its place."""
        padded = np.zeros_like(like, shape=self._padded)
        for tap, gradient in zip(itertools.product(*self._taps), gradients, strict=False):
            padded[tap] += gradient
        return padded[tuple(self._inside)]


class AdaptiveWindows:
    """Windows that share out the inputs along some axes. Shorter ones end in padding."""

    def __init__(self, shape: Sequence[int], axes: Sequence[int], output_size: Any) -> None:
        self._padded, self._inside = list(shape), tuple(slice(n) for n in shape)
        self._taps = [[np.arange(n)] for n in shape]
        for axis, outputs in zip(axes, each(output_size, len(axes)), strict=True):
            inputs, edges = shape[axis], np.arange(outputs + 1) * shape[axis]
            start, end = edges[:-1] // outputs, -(-edges[1:] // outputs)
            steps = range((end - start).max())
            self._taps[axis] = [np.where(start + k < end, start + k, inputs) for k in steps]
            self._padded[axis] += 1
        self.size = math.prod(map(len, self._taps))

    def _indices(self, like: Values) -> Iterator[Any]:
        taps = itertools.product(*self._taps)
        return (tuple(np.asarray(index, like=like) for index in np.ix_(*tap)) for tap in taps)

    def taps(self, x: Values, padding: float = 0.0) -> Iterator[Values]:
        padded = np.full_like(x, padding, shape=self._padded)
        padded[self._inside] = x
        return (padded[index] for index in self._indices(x))

    def sums(self, x: Values) -> Values:
        return sum(self.taps(x))

    def sizes(self, like: Values) -> Values:
        return self.sums(np.ones_like(like))

    def spread(self, gradients: Iterator[Values], like: Values) -> Values:
        padded = np.zeros_like(like, shape=self._padded)
        for index, gradient in zip(self._indices(like), gradients, strict=False):
            np.add.at(padded, index, gradient)
        return padded[self._inside]
