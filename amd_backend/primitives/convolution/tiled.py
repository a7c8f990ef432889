"""Convolution on the tile loop. Only the channels choose a kernel, and never a batch or a size."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from amd_backend.core.axes import ceil_div, count
from amd_backend.core.operands import Divisor, Matrix, pack_for, temporary
from amd_backend.core.plan import Kernels, Launch, Plan
from amd_backend.core.tuning import tuned
from amd_backend.devices import Target
from amd_backend.loops.tiles.arithmetic import (
    MIN_LINE_BYTES,
    Arithmetic,
    Parts,
    dequantized_type,
    exact_group,
    quad_of,
)
from amd_backend.loops.tiles.results import dense
from amd_backend.loops.tiles.steps import input_type
from amd_backend.loops.tiles.tiling import MIN_WAVES, Tiling, tiling
from amd_backend.loops.tiles.tuning import TileTuning
from amd_backend.primitives.convolution import staging
from amd_backend.primitives.convolution.factors import Side, are_weights_early, is_source_early
from amd_backend.primitives.convolution.geometry import BatchMatrix, Box, Filtering
from amd_backend.primitives.convolution.partial import (
    Output,
    PartialSums,
    gradient_matrix,
    plain_output,
)
from amd_backend.primitives.convolution.staging import volume
from amd_backend.primitives.convolution.tuning import ConvolutionTuning

_STEP_LINES = 16


def convolving(filtering: Filtering, output: Output, target: Target) -> Plan:
    source, weights, boxes = _source_and_weights(filtering, target)
    result, sweeps, groups = filtering.result, filtering.sweeps, filtering.groups
    last, filters = result.is_channels_last, filtering.filters

    def in_order(of_positions: Any, of_filters: Any) -> tuple[Any, Any]:
        """The rows' and the columns'."""
        return (of_positions, of_filters) if last else (of_filters, of_positions)

    feeds = source.feed(padded=not all(s.is_pointwise for s in sweeps)), weights.feed()
    depth = source.channels * math.prod(sweep.taps for sweep in sweeps)
    rest = source.input, in_order(*feeds), exact_group(source.input, 0, depth)
    arithmetic = Arithmetic(target, filtering.compute_type, *rest)
    narrow = _tile_lines(filters, target)
    tile = _tiling(arithmetic, *in_order(_other_side(narrow, target), narrow))
    tile_positions, tile_filters = in_order(tile.rows, tile.columns)
    filter_tiles = ceil_div(filters, tile_filters)
    repeats = filter_tiles * groups * math.prod(sweep.phases for sweep in sweeps)

    pack = pack_for(result.layout.element, filters) if last else 1
    indices = in_order((*result.pixels, result.images), [result.channels])
    matrix = BatchMatrix(result.layout.shape, *indices, pack)
    sums = PartialSums(filtering.compute_type, matrix, output, target)
    parts = tile.parts(arithmetic, depth, repeats * ceil_div(volume(boxes[0]), tile_positions))
    if len(boxes) > 1 or parts.number > sums.most_parts:
        parts = Parts(1, depth)

    weights_place = temporary("weights", 0)
    steps: list[Kernels] = []
    if weights.copy:
        weights_place = weights.copy.place("weights", weights.image.whole)
        steps.append(
            weights.copy.step(weights.image.whole, weights_place, filtering.compute_type, target)
        )
    of_filters = filtering.grouped(weights.image.batch)
    filter_factor = weights.factor(
        feeds[1], filters, weights.image.whole, weights_place, of_filters
    )
    tap_pitch = weights.groups * weights.channels
    pitch = tap_pitch * count(weights.image.pixels)
    same = {
        "output": output(matrix),
        "partial": sums.fields(parts.number),
        "filters": {
            "pitch": pitch,
            "group_pitch": weights.channels if weights.image.batch else filters * pitch,
        },
        "filter_tiles": Divisor(filter_tiles),
        "groups": Divisor(groups),
        "image_pixels": count(result.pixels),
    }
    constants = {"CHANNELS_LAST": last, "IN_BOXES": bool(source.copy), "VEC": pack}
    for box in boxes:
        windows = _Windows(filtering, source, box, target)
        factors = in_order(
            source.factor(feeds[0], volume(box), windows.sources, windows.place), filter_factor
        )
        tiles = repeats * ceil_div(volume(box), tile_positions)
        starts = [own.start * sweep.period for sweep, own in zip(sweeps, box, strict=False)]
        arguments = {
            **same,
            "product": arithmetic.product(factors, depth, 1, tiles, parts),
            "first_pixel": staging.first_pixel(result, [*starts, box[-1].start]),
        }
        launch = "convolution/in_tiles.hip", "convolve_tiles", arithmetic, tile
        steps += windows.steps(*launch, constants, arguments, tap_pitch)
    return sums.plan(steps, parts.number)


def correlating(filtering: Filtering, target: Target) -> Plan:
    """The gradient of the weights, from the source and the gradient that is the `result`."""
    tuning, groups = ConvolutionTuning.of(target), filtering.groups
    matrix = gradient_matrix(filtering, pack_for(filtering.compute_type, filtering.channels))
    sums = PartialSums(filtering.compute_type, matrix, plain_output(filtering.weights), target)
    source, dy, boxes = _source_and_gradient(filtering, sums.most_parts > 0, target)

    padded = not all(sweep.is_pointwise for sweep in filtering.sweeps)
    feeds = dy.feed(across=True), source.feed(across=True, padded=padded)
    arithmetic = Arithmetic(target, filtering.compute_type, source.input, feeds, 0)
    columns = source.channels * count(filtering.weights.pixels)
    tile = _tiling(arithmetic, *_gradient_tile(filtering.filters, columns, target))
    column_tiles = ceil_div(columns, tile.columns)
    tiles = ceil_div(filtering.filters, tile.rows) * column_tiles
    parts = tile.parts(arithmetic, volume(boxes[0]), tiles * groups, tuning.gradient_unit_tiles)
    if parts.number > sums.most_parts:
        parts = Parts.of(volume(boxes[0]), sums.most_parts, 1, tile.depth)

    steps: list[Kernels] = []
    for number, box in enumerate(boxes):
        pack, lines = quad_of(dy.input) if dy.in_packs else 1, (*dy.image.pixels, dy.image.images)
        values = Matrix((), lines, [dy.image.channels], pack).view_of(dy.image.factor.values)
        if dy.copy:
            place = dy.copy.place("images", box)
            values = dense(dy.copy.element, place, volume(box), groups * dy.channels, pack)
            steps.append(dy.copy.step(box, place, filtering.compute_type, target))
        elif dy.in_packs:
            values = dense(values.element, values.place, volume(box), groups * dy.channels, pack)
        windows = _Windows(
            filtering, source, box, target, dy.copy.nbytes(volume(box)) if dy.copy else 0
        )
        factors = (
            feeds[0].factor(values, None, None, dy.channels),
            source.factor(feeds[1], columns, windows.sources, windows.place),
        )
        arguments = {
            "product": arithmetic.product(factors, volume(box), groups, tiles, parts),
            "output": sums.output(matrix),
            "partial": sums.fields(parts.number, len(boxes) > 1, adds=number > 0),
            "column_tiles": Divisor(column_tiles),
            "filters": filtering.filters,
            "channels": filtering.channels,
        }
        constants = {"VEC": matrix.pack}
        launch = "convolution/gradient_in_tiles.hip", "correlate_tiles", arithmetic, tile
        steps += windows.steps(*launch, constants, arguments)
    return sums.plan(steps, parts.number, len(boxes) > 1)


class _Windows:
    """The sources under a box of positions. A copy of them starts `offset` bytes into its space."""

    def __init__(
        self, filtering: Filtering, source: Side, box: Box, target: Target, offset: int = 0
    ) -> None:
        self._filtering, self._source, self._box, self._target = filtering, source, box, target
        self.sources = staging.sources_under(filtering.sweeps, box)
        self.place = (
            source.copy.place("images", self.sources, offset)
            if source.copy
            else temporary("images", 0)
        )

    def steps(
        self,
        file: str,
        kernel: str,
        arithmetic: Arithmetic,
        tile: Tiling,
        constants: Mapping[str, int],
        arguments: Mapping[str, Any],
        tap_pitch: int = 1,
    ) -> list[Kernels]:
        """Any copy, and then the product."""
        filtering, source = self._filtering, self._source
        channels = source.groups * source.channels
        unfolding = {
            "axes": filtering.axes(self._box, self.sources, channels, tap_pitch),
            "channels": Divisor(source.channels),
            "image_pitch": volume(self.sources[:-1]) * channels,
        }
        most = ConvolutionTuning.of(self._target).max_reread_bytes
        rereads = source.channels * source.input.itemsize <= most
        product = arithmetic.kernels(
            file,
            Launch(kernel, 0, prefetches=True),
            tile.waves,
            tile.shared_bytes,
            {**tile.constants, **filtering.constants, **constants, "REREADS_SOURCE": rereads},
            {**arguments, "unfolding": unfolding},
        )
        product = replace(
            product, largest_derived=filtering.largest_derived(self.sources, channels)
        )
        if not source.copy:
            return [product]
        return [
            source.copy.step(self.sources, self.place, filtering.compute_type, self._target),
            product,
        ]


def _source_and_weights(filtering: Filtering, target: Target) -> tuple[Side, Side, list[Box]]:
    """Through copies where that helps. If those do not fit, both are gathered where they lie."""
    tuning, images = ConvolutionTuning.of(target), (filtering.source, filtering.weights)
    early = is_source_early(filtering), are_weights_early(filtering)
    element = input_type((image.layout.element for image in images), target)
    element = dequantized_type(filtering.compute_type) if any(early) else element
    source = Side(filtering.source, filtering.groups, element, early[0])
    weights = Side(
        filtering.weights, filtering.groups if filtering.weights.batch else 1, element, early[1]
    )

    copied = source.copied(fills_with_zero_point=True), weights.copied()
    batch, whole = filtering.source.images.extent, filtering.weights.whole
    boxes = staging.boxes(filtering.sweeps, batch, copied[0].copy, None, tuning.image_scratch_bytes)
    room = filtering.weights.layout.nbytes + tuning.weights_scratch_bytes
    if boxes and not (copied[1].copy and copied[1].copy.nbytes(volume(whole)) > room):
        return *copied, boxes
    return source, weights, [filtering.positions]


def _source_and_gradient(
    filtering: Filtering, may_add: bool, target: Target
) -> tuple[Side, Side, list[Box]]:
    """The same. Several boxes need copies of both, and room for the sums that they `may_add` to."""
    images, budget = (
        (filtering.source, filtering.result),
        ConvolutionTuning.of(target).image_scratch_bytes,
    )
    element = input_type((image.layout.element for image in images), target)
    source, dy = (Side(image, filtering.groups, element) for image in images)
    for always in (False, True):
        copied = source.copied(always), dy.copied(always)
        boxes = staging.boxes(
            filtering.sweeps, dy.image.images.extent, copied[0].copy, copied[1].copy, budget
        )
        if boxes and (len(boxes) == 1 or (always and may_add)):
            return *copied, boxes
    return source, dy, [filtering.positions]


def _tile_lines(lines: int, target: Target, most: int = 0) -> int:
    """The side of a tile that covers so many lines at the least cost."""
    overhead, most = (
        ConvolutionTuning.of(target).tile_overhead,
        most or TileTuning.of(target).tile_columns,
    )
    sides = (_STEP_LINES << n for n in range((most // _STEP_LINES).bit_length()))
    return min(sides, key=lambda side: ceil_div(lines, side) * (side + overhead))


def _other_side(lines: int, target: Target) -> int:
    """A narrow tile is longer, if that leaves shared memory for as many blocks."""
    tuning, long = TileTuning.of(target), ConvolutionTuning.of(target).long_tile
    fits = 2 * (long + lines) * MIN_LINE_BYTES * tuning.resident_tiles <= target.lds_bytes
    return long if fits and 2 * lines <= tuning.tile_columns else tuning.tile_rows


def _gradient_tile(rows: int, columns: int, target: Target) -> tuple[int, int]:
    """Each wave needs a step's worth of both sides."""
    height = _tile_lines(rows, target)
    width = _tile_lines(columns, target, _other_side(height, target))
    if 2 * width <= TileTuning.of(target).tile_columns:
        height = _tile_lines(rows, target, _other_side(width, target))
    return height, max(width, MIN_WAVES * _STEP_LINES**2 // height)


def _tiling(arithmetic: Arithmetic, rows: int, columns: int) -> Tiling:
    tuning = ConvolutionTuning.of(arithmetic.target)
    target = tuned(
        arithmetic.target, line_bytes=tuning.window_line_bytes, stages=tuning.window_stages
    )
    return tiling(arithmetic._replace(target=target), rows, columns)
