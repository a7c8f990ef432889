"""Convolution and deconvolution, as a sum over the taps."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from amd_backend.reference.matmul import dequantized
from amd_backend.reference.norm import Values, f64
from amd_backend.reference.windows import each


class _Taps:
    """Pairs a convolution's inputs with its outputs. Arrays are (batch, *pixels, channels)."""

    def __init__(self, x: Any, weights: Any, transposed: bool, **options: Any) -> None:
        defaults = {"stride": 1, "padding": 0, "dilation": 1, "output_padding": 0}
        self.groups, self.axis = options.pop("groups", 1), options.pop("axis", 1)
        if str(options.get("padding")) == "valid":
            del options["padding"]
        self.inputs, self.outputs, self._axes = [], [], []
        given = (each(value, x.ndim - 2) for value in (defaults | options).values())
        for n, size, stride, pad, gap, extra in zip(
            self.last(x).shape[1:-1], weights.shape[2:], *given, strict=True
        ):
            span = (size - 1) * gap + 1
            if pad == "same":
                inputs, outputs = (n * stride + extra, n) if transposed else (n, -(-n // stride))
                before = max((outputs - 1) * stride + span - inputs + extra, 0) // 2
            else:
                before, after = each(pad, 2)
                inputs = (n - 1) * stride + span - before - after + extra if transposed else n
                outputs = n if transposed else (before + n + after - span) // stride + 1
            self.inputs.append(inputs)
            self.outputs.append(outputs)
            self._axes.append([(t, t * gap - before, stride) for t in range(size)])

    def last(self, x: Any) -> Values:
        return np.moveaxis(f64(x), self.axis, -1)

    def __iter__(self) -> Iterator[tuple[Any, Any, Any]]:
        """Each tap's index in the weights, the inputs under it, and their outputs."""
        for tap in itertools.product(*self._axes):
            inputs, outputs = [slice(None)], [slice(None)]
            for (_, start, stride), i, o in zip(tap, self.inputs, self.outputs, strict=True):
                first = max(-(start // stride), 0)
                end = max(min((i - 1 - start) // stride + 1, o), first)
                outputs.append(slice(first, end))
                inputs.append(slice(start + first * stride, start + end * stride, stride))
            yield (..., *(t for t, _, _ in tap)), tuple(inputs), tuple(outputs)

    def in_groups(self, x: Values) -> Values:
        """As (groups, all pixels, channels of a group)."""
        pixels = int(np.prod(x.shape[:-1]))
        return x.reshape(pixels, self.groups, x.shape[-1] // self.groups).swapaxes(0, 1)

    def under(self, x: Values, inputs: Any, outputs: Any) -> Values:
        """What each output has under a tap, in groups. Padding is 0."""
        found = np.zeros_like(x, shape=(x.shape[0], *self.outputs, x.shape[-1]))
        found[outputs] = x[inputs]
        return self.in_groups(found)

    def filtered(self, x: Values, weights: Values, transposed: bool) -> Values:
        """The outputs of these inputs, or if `transposed` the reverse."""
        x, (rows, columns) = self.last(x), weights.shape[:2]
        extents = (*self.inputs, columns * self.groups) if transposed else (*self.outputs, rows)
        y = np.zeros_like(x, shape=(x.shape[0], *extents))
        for tap, inputs, outputs in self:
            own = weights[tap].reshape(self.groups, rows // self.groups, columns)
            if transposed:
                sums, result = self.in_groups(x[outputs]) @ own, y[inputs]
            else:
                sums, result = self.under(x, inputs, outputs) @ own.swapaxes(1, 2), y
            result += sums.swapaxes(0, 1).reshape(result.shape)
        return y

    def correlated(self, wide: Values, narrow: Values, like: Values) -> Values:
        """The gradient of the weights, from the inputs and the outputs or their gradients."""
        wide, narrow, sums = self.last(wide), self.last(narrow), np.zeros_like(f64(like))
        for tap, inputs, outputs in self:
            own = self.in_groups(narrow).swapaxes(1, 2) @ self.under(wide, inputs, outputs)
            sums[tap] = own.reshape(like.shape[:2])
        return sums


def _forward(
    transposed: bool,
    x: Any,
    weights: Any,
    bias: Any = None,
    *,
    src_scale: Any = None,
    src_zero_point: Any = None,
    weights_scale: Any = None,
    weights_zero_point: Any = None,
    **options: Any,
) -> dict[str, Values]:
    taps = _Taps(x, weights, transposed, **options)
    x = dequantized(x, src_scale, src_zero_point)
    y = taps.filtered(x, dequantized(weights, weights_scale, weights_zero_point), transposed)
    return {"y": np.moveaxis(y + f64(bias), -1, taps.axis)}


def _backward(transposed: bool, dy: Any, x: Any, weights: Any, **options: Any) -> dict[str, Values]:
    taps = _Taps(x, weights, transposed, **options)
    return {
        "dx": np.moveaxis(taps.filtered(dy, f64(weights), not transposed), -1, taps.axis),
        "dweights": taps.correlated(*((dy, x) if transposed else (x, dy)), weights),
        "dbias": taps.last(dy).sum(axis=tuple(range(dy.ndim - 1))),
    }


def convolution_forward(
    x: Any, weights: Any, bias: Any = None, **options: Any
) -> dict[str, Values]:
    """y, before the post-ops. The options are the function's, up to `weights_zero_point`."""
    return _forward(False, x, weights, bias, **options)


def convolution_backward(dy: Any, x: Any, weights: Any, **options: Any) -> dict[str, Values]:
    """dx, dweights and dbias."""
    return _backward(False, dy, x, weights, **options)


def deconvolution_forward(
    x: Any, weights: Any, bias: Any = None, **options: Any
) -> dict[str, Values]:
    """y, before the post-ops. The options are the function's, up to `weights_zero_point`."""
    return _forward(True, x, weights, bias, **options)


def deconvolution_backward(dy: Any, x: Any, weights: Any, **options: Any) -> dict[str, Values]:
    """dx, dweights and dbias."""
    return _backward(True, dy, x, weights, **options)
