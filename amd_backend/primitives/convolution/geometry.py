"""Filtering: a convolution or its transpose, as its kernels see it.

hip_kernels/convolution/geometry.h has the formula, and the other half of Sweep.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from amd_backend.core import formula
from amd_backend.core.axes import Axis, IndexMap, ceil_div, locate
from amd_backend.core.dtypes import DType
from amd_backend.core.layout import Digit, Layout
from amd_backend.core.operands import Divisor, Instance, Matrix, Operand, View
from amd_backend.loops.tiles.product import Factor

AXIS_NAMES = ("width", "height", "depth")
NO_AXIS = -1
"""A logical axis that no array varies along."""


class Sweep(NamedTuple):
    """One spatial axis."""

    sources: int
    results: int
    size: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    transposed: bool = False

    @property
    def transpose(self) -> "Sweep":
        return self._replace(
            sources=self.results, results=self.sources, transposed=not self.transposed
        )

    @property
    def period(self) -> int:
        """Results from one position of a phase to the next."""
        return self.stride if self.transposed else 1

    @property
    def source_stride(self) -> int:
        return 1 if self.transposed else self.stride

    @property
    def positions(self) -> int:
        return ceil_div(self.results, self.period)

    @property
    def phases(self) -> int:
        return min(self.period, self.results)

    @property
    def tap_step(self) -> int:
        return self.period // math.gcd(self.period, self.dilation)

    @property
    def taps(self) -> int:
        """The most that a phase has."""
        return ceil_div(self.size, self.tap_step)

    @property
    def step(self) -> int:
        """Sources from one tap of a phase to the next."""
        return -self.dilation * self.tap_step // self.stride if self.transposed else self.dilation

    @property
    def is_pointwise(self) -> bool:
        """Whether each position has one source at most, and that is never padding."""
        last = (self.positions - 1) * self.source_stride
        return self.size == 1 and not (self.before or self.after) and last < self.sources

    def reach(self, positions: int) -> int:
        """A bound on the sources under so many positions, with any padding."""
        window = ceil_div((self.size - 1) * self.dilation, self.period) + (self.period > 1)
        return (positions - 1) * self.source_stride + window + 1

    def sources_under(self, positions: range) -> range:
        """A range of sources that has all those of these positions, and is never empty."""
        first = positions.start * self.stride - self.before
        if self.transposed:
            back = (self.size - 1) * self.dilation
            first = positions.start + ceil_div(self.before - back, self.stride)
        length = min(self.reach(len(positions)), self.sources)
        start = min(max(first, 0), self.sources - length)
        return range(start, start + length)

    def fields(self, positions: range, sources: range) -> dict[str, Any]:
        """The kernels' Sweep without its pitches, for a launch that has only these."""
        common = math.gcd(self.period, self.dilation)
        shift = self.before // self.stride if self.transposed else -self.before
        return {
            "positions": Divisor(len(positions)),
            "results": self.results - positions.start * self.period,
            "sources": len(sources),
            "stride": self.source_stride,
            "step": self.step,
            "origin": positions.start * self.source_stride + shift - sources.start,
            "taps": Divisor(self.taps),
            "fewer_taps": Divisor(self.taps - 1),
            "phases": Divisor(self.phases),
            "period": Divisor(self.period),
            "tap_step": Divisor(self.tap_step),
            "common": Divisor(common),
            "inverse": pow(self.dilation // common, -1, self.tap_step),
            "dilation": self.dilation,
            "size": self.size,
            "offset": self.before % self.period,
        }


Box = tuple[range, ...]
"""Part of each spatial axis, fastest first, and then of the batch."""


class Image(NamedTuple):
    """An array as a batch of pixels with channels. The weights' pixels are their taps."""

    layout: Layout
    factor: Factor
    batch: int
    channel: int
    folded: Sweep | None = None
    """If given, a pixel is a whole window along the fastest axis, with its taps' channels in turn.

    Only a copy can be laid out so.
    """

    @staticmethod
    def of(port: str, layout: Layout, channel: int, *quantities: Any) -> "Image":
        return Image(
            layout, Factor(Operand.of(port, layout, layout.shape), *quantities), 0, channel
        )

    @property
    def transpose(self) -> "Image":
        return self._replace(batch=self.channel, channel=self.batch)

    @property
    def channels(self) -> Axis:
        taps = self.folded.size if self.folded else 1
        return Axis(self.layout.shape[self.channel] * taps, self.channel)

    @property
    def images(self) -> Axis:
        return Axis(self.layout.shape[self.batch], self.batch)

    @property
    def pixels(self) -> list[Axis]:
        """The spatial axes, fastest first."""
        axes = reversed(list(enumerate(self.layout.shape)))
        first, *rest = (Axis(n, axis) for axis, n in axes if axis not in (self.batch, self.channel))
        return [first._replace(extent=self.folded.results) if self.folded else first, *rest]

    @property
    def whole(self) -> Box:
        return tuple(range(axis.extent) for axis in (*self.pixels, self.images))

    @property
    def is_channels_last(self) -> bool:
        order, blocks = self.layout.format
        fastest = blocks[-1].axis if blocks else order[-1]
        return fastest == self.channel and self.channels.extent > 1

    def quantized(self, matrix: Matrix) -> Instance:
        """The kernels' Quantized."""
        fields = (formula.located(each, matrix) for each in self.factor)
        return Instance("Quantized", (), tuple(fields))


class Filtering(NamedTuple):
    """The weights' batch is the result's channels, and their channels are the source's."""

    source: Image
    weights: Image
    result: Image
    sweeps: Sequence[Sweep]
    groups: int
    compute_type: DType

    @property
    def transpose(self) -> "Filtering":
        sweeps = [sweep.transpose for sweep in self.sweeps]
        return Filtering(self.result, self.weights.transpose, self.source, sweeps, *self[4:])

    @property
    def folded(self) -> "Filtering":
        """The same sums, with the taps along the fastest axis as more channels of one group."""
        first, *rest = self.sweeps
        source = self.source._replace(folded=first)
        weights = self.weights._replace(folded=Sweep(first.size, 1, first.size))
        sweeps = [Sweep(first.results, first.results), *rest]
        return self._replace(source=source, weights=weights, sweeps=sweeps)

    @property
    def channels(self) -> int:
        """Of a group of the source."""
        return self.source.channels.extent // self.groups

    @property
    def filters(self) -> int:
        """Of a group of the result."""
        return self.result.channels.extent // self.groups

    @property
    def is_padded(self) -> bool:
        """Whether a window may leave the source, at this size or another."""
        return not all(sweep.is_pointwise for sweep in self.sweeps)

    @property
    def constants(self) -> dict[str, int]:
        return {
            "RANK": len(self.sweeps),
            "PHASED": any(sweep.period > 1 for sweep in self.sweeps),
            "SKIPS_OUTSIDE": self.sweeps[0].transposed and self.is_padded,
        }

    @property
    def positions(self) -> Box:
        return (
            *(range(sweep.positions) for sweep in self.sweeps),
            range(self.source.images.extent),
        )

    def grouped(self, logical: int) -> list[Axis]:
        """An axis of the weights, as the channels or filters of a group and then the groups."""
        shape = self.weights.layout.shape
        run = shape[0] // self.groups
        return [Axis(shape[1] if logical else run, logical), Axis(self.groups, 0, run or 1)]

    def axes(self, positions: Box, sources: Box, channels: int = 1, tap_pitch: int = 1) -> Any:
        """The kernels' Geometry. A pixel of the source has so many `channels`."""
        found: dict[str, Any] = {name: {} for name in AXIS_NAMES}
        pitches = {"result_pitch": 1, "source_pitch": channels, "tap_pitch": tap_pitch}
        for name, sweep, *ranges in zip(AXIS_NAMES, self.sweeps, positions, sources, strict=False):
            found[name] = sweep.fields(*ranges) | pitches
            extents = sweep.results, len(ranges[1]), sweep.size
            pitches = {n: p * e for (n, p), e in zip(pitches.items(), extents, strict=True)}
        return found

    def largest_derived(self, sources: Box, channels: int = 1, overrun: int = 0) -> int:
        """Of an index in the padding, or up to `overrun` positions past the last."""
        largest, pitch = 0, channels
        for sweep, own in zip(self.sweeps, sources, strict=False):
            largest += (sweep.reach(sweep.positions + overrun) + sweep.before) * pitch
            largest += sweep.period * (sweep.tap_step + sweep.dilation + overrun) * sweep.transposed
            pitch *= len(own)
        return largest + pitch * max(len(sources[-1]) - 1, 0)


class BatchMatrix(Matrix):
    """A Matrix whose maps always have a digit for the batch, even one that could be left out.

    The number of digits is compiled in, and a batch of one must not need another kernel.
    """

    def view_of(self, operand: Operand) -> View:
        view = super().view_of(operand)

        def with_batch(found: IndexMap, axes: Sequence[Axis]) -> IndexMap:
            if axes[-1].logical:
                return found
            (within,) = locate(operand.addressing, axes[:-1])
            digits = [digit for digit in found.digits if digit.extent != 1]
            missing = len(within.digits) + 1 - len(digits)
            return found._replace(digits=(*digits, *[Digit(1, 0)] * missing))

        return replace(
            view, outer=with_batch(view.outer, self.outer), inner=with_batch(view.inner, self.inner)
        )
