"""The axes that windows move along."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from amd_backend.core.axes import ceil_div
from amd_backend.core.layout import Layout
from amd_backend.core.operands import Divisor
from amd_backend.core.options import as_channel_axis, as_count, hashable

MAX_EXTENT = 2**30
"""Of a window, a stride, a padding or a resampled axis, so that their products fit 64 bits."""
Extents = int | Sequence[int]
"""One for every spatial axis, or one for each."""
Padding = int | Sequence[int | Sequence[int]]
"""Likewise, and each may be a pair: before and after."""


class WindowAxis(NamedTuple):
    """One axis of a kernel's windows."""

    fields: Mapping[str, Any]
    taps: int
    """The most that a result has."""
    fixed: bool
    """Whether that number may be compiled in: an option sets it, or it is one of a few classes."""
    reach: int
    """A bound on the integers that the kernel derives from the fields."""
    costly: bool
    """Whether finding the taps takes divisions, as it does backward."""


class Slide(NamedTuple):
    """A window that moves along one padded axis."""

    inputs: int
    size: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    overhang: int = 0
    """How much of `after` is no padding, but room for a last, partial window."""

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def outputs(self) -> int:
        return (self.before + self.inputs + self.after - self.span) // self.stride + 1

    @property
    def is_whole(self) -> bool:
        """Whether its one window is all the inputs, and nothing else."""
        return (self.size, self.dilation, self.before, self.after) == (self.inputs, 1, 0, 0)

    def rounded_up(self) -> "Slide":
        """With a further window for any inputs that are left over, unless it starts in padding."""
        left = (self.before + self.inputs + self.after - self.span) % self.stride
        if not left or self.outputs * self.stride >= self.before + self.inputs:
            return self
        return self._replace(after=self.after + self.stride - left, overhang=self.stride - left)

    def forward(self) -> WindowAxis:
        return self._axis(self.outputs, self.inputs, self.size, costly=False)

    def backward(self, dilated: bool) -> WindowAxis:
        windows = self.size if dilated else ceil_div(self.size, self.stride)
        axis = self._axis(self.inputs, self.outputs, windows, costly=True)
        return axis._replace(fields={**axis.fields, "windows": windows})

    def _axis(self, results: int, sources: int, taps: int, costly: bool) -> WindowAxis:
        fields = {"results": Divisor(results), "sources": sources, "size": self.size}
        fields |= {"stride": Divisor(self.stride), "dilation": Divisor(self.dilation)}
        reach = self.inputs + 2 * (self.span + self.stride)
        return WindowAxis({**fields, "before": self.before}, taps, True, reach, costly)


def adaptive_axis(results: int, sources: int, costly: bool) -> WindowAxis:
    """Windows that share out the sources among the results, forward or backward."""
    fields = {"results": Divisor(results), "sources": sources, "by_sources": Divisor(sources)}
    reach = (results + 1) * (sources + 1)
    return WindowAxis(fields, ceil_div(sources, results) + 1, False, reach, costly)


def spatial_axes(name: str, x: Layout, axis: int) -> list[int]:
    """All but the batch's and the channels'."""
    if not 3 <= len(x.shape) <= 5:
        raise ValueError(
            f"{name} has shape {x.shape}; it must have a batch axis, a channel axis and 1 to 3 more"
        )
    channel = as_channel_axis(axis, x.shape)
    return [other for other in range(1, len(x.shape)) if other != channel]


def each_axis(name: str, value: Any, rank: int, least: int = 1) -> list[int]:
    """An integer for each spatial axis, from one or from a list of them."""
    values = items if isinstance(items := hashable(value), list | tuple) else [value] * rank
    if len(values) != rank:
        raise ValueError(f"{name} is {value}; it must be an integer, or a list of {rank}")
    counts = [as_count(name, item, least) for item in values]
    if max(counts) > MAX_EXTENT:
        raise ValueError(f"{name} is {value}; the limit is 2**30")
    return counts


def each_padding(padding: Any, rank: int) -> list[list[int]]:
    """Before and after, for each spatial axis."""
    pads = items if isinstance(items := hashable(padding), list | tuple) else [padding] * rank
    if len(pads) != rank:
        raise ValueError(
            f"padding is {padding}; it must be an integer, or a list of {rank}, each an integer or "
            "a pair (before, after)"
        )
    return [each_axis("padding", pad, 2, least=0) for pad in pads]
