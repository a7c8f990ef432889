"""Convolution by plain multiply-adds, for groups of a few channels, such as depthwise's one."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

from amd_backend.core.axes import Axis, ceil_div, count
from amd_backend.core.layout import Layout
from amd_backend.core.operands import Divisor, Instance, Matrix, Operand, Place, pack_for, temporary
from amd_backend.core.plan import Kernels, Launch, Plan, Step
from amd_backend.core.tags import Format
from amd_backend.devices import Target
from amd_backend.loops.tiles.arithmetic import Parts
from amd_backend.primitives.convolution.geometry import (
    AXIS_NAMES,
    NO_AXIS,
    BatchMatrix,
    Filtering,
    Image,
    Sweep,
)
from amd_backend.primitives.convolution.partial import (
    WEIGHTS_AND_SUMS,
    Output,
    PartialSums,
)
from amd_backend.primitives.convolution.tuning import ConvolutionTuning, DirectTuning
from amd_backend.primitives.reorder import ReorderOp

_ONES = Instance("struct Ones", (), ())


def objection(filtering: Filtering, target: Target) -> str | None:
    tuning, pairs = DirectTuning.of(target), filtering.channels * filtering.filters
    # With one group, a tile's loads are whole cache lines however narrow it is.
    across = filtering.result.is_channels_last and filtering.groups > 1
    if pairs > (tuning.max_direct_pairs_across if across else tuning.max_direct_pairs):
        return f"a group has {filtering.channels} channels and {filtering.filters} filters"
    return None


class _Spans(NamedTuple):
    """How threads divide the results: see hip_kernels/convolution/span.h."""

    filtering: Filtering
    pack: int
    length: int
    taps: int
    """At a time."""
    is_long: bool
    """Whether its windows share so much that a thread's positions should be adjacent."""

    @staticmethod
    def of(filtering: Filtering, most_pack: int, length_across: int, target: Target) -> "_Spans":
        tuning, (source, _, result, *_) = DirectTuning.of(target), filtering
        pack, length = 1, tuning.span
        if source.is_channels_last or result.is_channels_last:
            run = filtering.filters if filtering.filters > 1 else filtering.groups
            # A source that is channels-first takes a register for each value.
            most = most_pack if source.is_channels_last else min(most_pack, tuning.gradient_pack)
            pack = min(pack_for(source.layout.element, run), most)
            products = filtering.channels * math.prod(sweep.taps for sweep in filtering.sweeps)
            length = length_across if pack > 2 and products <= tuning.max_light_products else length
        taps = filtering.sweeps[_sliding_axis(filtering)].taps
        rounds = ceil_div(taps, tuning.direct_taps * (2 if pack == 1 else 1))
        spans = _Spans(filtering, pack, length, ceil_div(taps, rounds), taps > tuning.direct_taps)
        while spans.source_registers > tuning.source_registers and spans.length > 1:
            spans = spans._replace(length=spans.length // 2)
        return spans

    @property
    def across(self) -> bool:
        return self.filtering.source.is_channels_last or self.filtering.result.is_channels_last

    @property
    def packs_first(self) -> bool:
        """Whether neighbouring threads take neighbouring packs, and not neighbouring pixels."""
        source, _, result, *_ = self.filtering
        return result.is_channels_last and (source.is_channels_last or source.channels.extent == 1)

    @property
    def sweep(self) -> Sweep:
        return self.filtering.sweeps[_sliding_axis(self.filtering)]

    @property
    def is_interleaved(self) -> bool:
        along_rows = not self.packs_first and _sliding_axis(self.filtering) == 0
        return along_rows and not (self.is_long and self._overlaps)

    @property
    def _overlaps(self) -> bool:
        return abs(self.sweep.step) == 1 and self.sweep.source_stride < self.taps

    @property
    def shares_loads(self) -> bool:
        return self._overlaps and not self.is_interleaved

    @property
    def source_registers(self) -> int:
        each = self.sweep.source_stride if self.shares_loads else self.taps
        loads = (self.length - 1) * each + self.taps
        return loads * ceil_div(self.pack * self.filtering.source.layout.element.itemsize, 4)

    @property
    def constants(self) -> dict[str, int]:
        return self.filtering.constants | {
            "ACROSS": self.across,
            "PACKS_FIRST": self.packs_first,
            "VEC": self.pack,
            "SLIDES": _sliding_axis(self.filtering),
            "SPAN": self.length,
            "INTERLEAVED": self.is_interleaved,
            "TAPS": self.taps,
            "STRIDE": self.sweep.source_stride,
            "STEP": self.sweep.step,
            "SHARES_LOADS": self.shares_loads,
        }

    def matrix(self, image: Image, channels: list[Axis] | None = None) -> Matrix:
        planes = (*(channels or [image.channels]), image.images)
        outer, inner = (image.pixels, planes) if self.across else (planes, image.pixels)
        return BatchMatrix(image.layout.shape, outer, inner, self.pack)

    def arguments(self) -> tuple[dict[str, Any], int]:
        """What both kernels take, and the number of spans in a plane."""
        filtering, source = self.filtering, self.filtering.source
        spans = ceil_div(self.sweep.positions, self.length)
        threads = [sweep.results for sweep in filtering.sweeps]
        threads[_sliding_axis(filtering)] = (spans - 1) * self.sweep.period + self.sweep.phases
        axes = filtering.axes(filtering.positions, source.whole)
        for name, number in zip(AXIS_NAMES, threads, strict=False):
            axes[name]["positions"] = Divisor(number)
        channels = [
            Axis(filtering.filters, NO_AXIS),
            Axis(filtering.groups, source.channel, filtering.channels or 1),
            Axis(filtering.channels, source.channel),
        ]
        arguments = {
            "source": source.quantized(self.matrix(source, channels)),
            "axes": axes,
            "packs": Divisor(filtering.result.channels.extent // self.pack),
            "spans": spans,
        }
        return arguments, math.prod(threads)

    @property
    def largest_derived(self) -> int:
        return self.filtering.largest_derived(
            self.filtering.source.whole, overrun=self.length + self.taps
        )


def convolving(filtering: Filtering, output: Output, target: Target) -> Plan:
    tuning = DirectTuning.of(target)
    spans = _Spans.of(filtering, tuning.direct_pack, tuning.span_across, target)
    weights, copying = _weights_in_packs(filtering, spans.pack, target)
    arguments, plane_spans = spans.arguments()
    items = plane_spans * arguments["packs"].value * filtering.result.images.extent
    arguments |= {
        "weights": weights,
        "output": output(spans.matrix(filtering.result)),
        "channels": filtering.channels,
        "items": items,
    }
    sweep, threads = spans.sweep, tuning.direct_threads
    ragged = sweep.period > 1 or sweep.taps % spans.taps > 0
    constants = spans.constants | {"RAGGED": ragged, "ONE_ROUND": sweep.taps == spans.taps}
    launches = [Launch("convolve_directly", ceil_div(items, threads))]
    constants["OVERSIZED"] = launches[0].tiles > target.max_blocks
    rest = filtering.compute_type, constants, arguments, launches, spans.largest_derived
    return Plan([*copying, Kernels("convolution/direct.hip", threads, *rest)])


def correlating(filtering: Filtering, target: Target, of_bias: bool = False) -> Plan:
    """The gradient of the weights, from the source and the gradient that is the `result`."""
    tuning, dy = DirectTuning.of(target), filtering.result
    spans = _Spans.of(filtering, tuning.gradient_pack, tuning.gradient_span_across, target)
    sizes = [sweep.size for sweep in filtering.sweeps]
    del sizes[_sliding_axis(filtering)]
    near, far = (*sizes, 1, 1)[:2]
    sum_registers = spans.taps * spans.pack * filtering.compute_type.itemsize // 4
    rows = (
        near if near * (sum_registers + spans.source_registers) <= tuning.gradient_registers else 1
    )
    rounds = ceil_div(spans.sweep.size, spans.taps)
    patches = rounds * near // rows * filtering.channels * far

    arguments, plane_spans = spans.arguments()
    columns, all_spans = arguments["packs"].value * patches, plane_spans * dy.images.extent
    lanes = tuning.gradient_lanes if spans.packs_first else 1
    column_tiles, at_once = ceil_div(columns, lanes), tuning.gradient_threads // lanes
    sums = PartialSums.of_gradient(filtering, 1, target)
    wanted = target.compute_units * tuning.gradient_unit_blocks // max(column_tiles, 1)
    parts = Parts.of(
        all_spans, min(wanted, sums.most_parts), at_once * tuning.min_thread_spans, at_once
    )
    arguments |= {
        "source": _ONES if of_bias else arguments["source"],
        "dy": spans.matrix(dy).view_of(dy.factor.values),
        "y": sums.matrix.view_of(filtering.weights.factor.values),
        "partial": sums.fields(parts.number, parts.number > 1),
        "patches": Divisor(patches),
        "rounds": Divisor(rounds),
        "bands": Divisor(near // rows),
        "channels": Divisor(filtering.channels),
        "columns": columns,
        "column_tiles": Divisor(column_tiles),
        "all_spans": all_spans,
        "part_spans": parts.depth,
        "tiles": column_tiles * parts.number,
    }
    constants = spans.constants | {"ROWS": rows, "LANES": lanes}
    launches = [Launch("correlate_directly", column_tiles * parts.number)]
    constants["OVERSIZED"] = launches[0].tiles > target.max_blocks
    rest = filtering.compute_type, constants, arguments, launches, spans.largest_derived
    step = Kernels("convolution/direct_gradient.hip", tuning.gradient_threads, *rest)
    return sums.plan([step], parts.number, parts.number > 1)


def bias_gradient(dy: Image, dbias: Layout, filtering: Filtering, target: Target) -> Plan:
    """It is that of a depthwise weight over a source of ones, with each image as one row."""
    pixels, shape = count(dy.pixels), (*dbias.shape, 1, 1)
    weights = Image.of("dbias", dbias, 1)._replace(layout=Layout(shape, dbias.element))
    rest = [Sweep(pixels, pixels)], max(dy.channels.extent, 1), filtering.compute_type
    return correlating(Filtering(dy, weights, dy, *rest), target, of_bias=True)


def _sliding_axis(filtering: Filtering) -> int:
    """The one with the most taps. Of equals the slowest, which leaves neighbours side by side."""
    return max(range(len(filtering.sweeps)), key=lambda axis: (filtering.sweeps[axis].taps, axis))


def _weights_in_packs(
    filtering: Filtering, pack: int, target: Target
) -> tuple[Instance, list[Step]]:
    """The kernels' Quantized, and the steps of a copy if only that has the filters side by side."""
    weights, own = filtering.weights, filtering.weights.layout
    filters = filtering.grouped(weights.batch)
    matrix = Matrix((), weights.pixels, (*filters, filtering.grouped(weights.channel)[0]), pack)
    fastest = weights.batch if filtering.filters > 1 else 0
    order = (*(axis for axis in range(len(own.shape)) if axis != fastest), fastest)
    copy = Layout(own.shape, own.element, str(Format(order)))
    values = Operand.of("copy", copy, own.shape)
    helps = (
        matrix.view_of(weights.factor.values).access != "VECTOR" == matrix.view_of(values).access
    )
    if not helps or copy.nbytes > own.nbytes + ConvolutionTuning.of(target).weights_scratch_bytes:
        return weights.quantized(matrix), []
    place, located = temporary(WEIGHTS_AND_SUMS, copy.nbytes), weights.quantized(matrix)
    located = located._replace(
        fields=(replace(matrix.view_of(values), place=place), *located.fields[1:])
    )
    return located, ReorderOp(own, out=copy).steps(target, x=Place("weights"), y=place)
