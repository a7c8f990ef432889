"""Convolution on the tile loop. Only the channels choose a kernel, and never a batch or a size."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from amd_backend.core.axes import ceil_div, count
from amd_backend.core.operands import Divisor, pack_for
from amd_backend.core.plan import Kernels, Launch, Plan
from amd_backend.core.tuning import tuned
from amd_backend.devices import Target
from amd_backend.loops.tiles.arithmetic import (
    MIN_LINE_BYTES,
    Arithmetic,
    Parts,
    exact_group,
)
from amd_backend.loops.tiles.tiling import MIN_WAVES, Tiling, tiling
from amd_backend.loops.tiles.tuning import TileTuning
from amd_backend.primitives.convolution import staging
from amd_backend.primitives.convolution.arrangement import for_convolving, for_correlating
from amd_backend.primitives.convolution.factors import Side
from amd_backend.primitives.convolution.geometry import BatchMatrix, Box, Filtering
from amd_backend.primitives.convolution.partial import (
    WEIGHTS_AND_SUMS,
    Output,
    PartialSums,
)
from amd_backend.primitives.convolution.staging import volume
from amd_backend.primitives.convolution.tuning import ConvolutionTuning

_STEP_LINES = 16
# Matrix cores may truncate each sum, which shows in longer ones than this.
_MAX_PART_DEPTH = 1 << 16


def convolving(filtering: Filtering, output: Output, target: Target) -> Plan:
    filtering, source, weights, boxes = for_convolving(filtering, target)
    result, sweeps, groups = filtering.result, filtering.sweeps, filtering.groups
    last, filters = result.is_channels_last, filtering.filters

    def in_order(of_positions: Any, of_filters: Any) -> tuple[Any, Any]:
        """The rows' and the columns'."""
        return (of_positions, of_filters) if last else (of_filters, of_positions)

    feeds = source.feed(padded=filtering.is_padded), weights.feed()
    depth = source.channels * math.prod(sweep.taps for sweep in sweeps)
    rest = source.input, in_order(*feeds), exact_group(source.input, 0, depth)
    arithmetic = Arithmetic(target, filtering.compute_type, *rest)
    tile = _convolving_tile(arithmetic, source, filters, depth, last)
    tile_positions, tile_filters = in_order(tile.rows, tile.columns)
    filter_tiles = ceil_div(filters, tile_filters)
    repeats = filter_tiles * groups * math.prod(sweep.phases for sweep in sweeps)
    tiles = [repeats * ceil_div(volume(box), tile_positions) for box in boxes]

    pack = pack_for(result.layout.element, filters) if last else 1
    indices = in_order((*result.pixels, result.images), [result.channels])
    matrix = BatchMatrix(result.layout.shape, *indices, pack)
    room = ConvolutionTuning.of(target).sums_scratch_bytes
    offset = weights.copied_bytes(weights.image.whole)
    sums = PartialSums(filtering.compute_type, matrix, output, target, room, offset)
    parts = tile.parts(arithmetic, depth, tiles[0], sums.most_parts if len(boxes) == 1 else 1)

    values, steps = weights.fetch(weights.image.whole, arithmetic, WEIGHTS_AND_SUMS)
    of_filters = weights.located(feeds[1], values, filters, filtering.grouped(weights.image.batch))
    tap_pitch = weights.groups * weights.channels
    pitch = tap_pitch * count(weights.image.pixels)
    group_pitch = weights.channels if weights.image.batch else filters * pitch
    same = {
        "output": output(matrix),
        "partial": sums.fields(parts.number, parts.number > 1),
        "filters": {"pitch": pitch, "group_pitch": group_pitch},
        "filter_tiles": Divisor(filter_tiles),
        "groups": Divisor(groups),
        "image_pixels": count(result.pixels),
    }
    constants = {"CHANNELS_LAST": last, "IN_BOXES": bool(source.copy), "VEC": pack}
    kernel = _Kernel(
        "in_tiles.hip", "convolve_tiles", filtering, source, arithmetic, tile, constants
    )
    for box, own_tiles in zip(boxes, tiles, strict=True):
        values, copying = source.fetch(kernel.sources(box), arithmetic, "images")
        factors = in_order(source.located(feeds[0], values, volume(box)), of_filters)
        starts = [own.start * sweep.period for sweep, own in zip(sweeps, box, strict=False)]
        arguments = {
            "product": arithmetic.product(factors, depth, 1, own_tiles, parts),
            "first_pixel": staging.first_pixel(result, [*starts, box[-1].start]),
        }
        steps += [*copying, kernel.step(box, same | arguments, tap_pitch)]
    return sums.plan(steps, parts.number, parts.number > 1)


def correlating(filtering: Filtering, target: Target) -> Plan:
    """The gradient of the weights, from the source and the gradient that is the `result`."""
    pack = pack_for(filtering.compute_type, filtering.channels)
    sums = PartialSums.of_gradient(filtering, pack, target)
    filtering, source, dy, boxes = for_correlating(filtering, sums.most_parts > 0, target)

    feeds = dy.feed(across=True), source.feed(across=True, padded=filtering.is_padded)
    arithmetic = Arithmetic(target, filtering.compute_type, source.input, feeds, 0)
    columns, groups = source.channels * count(filtering.weights.pixels), filtering.groups
    tile = _tiling(arithmetic, source, *_gradient_tile(filtering.filters, columns, target))
    column_tiles = ceil_div(columns, tile.columns)
    tiles = ceil_div(filtering.filters, tile.rows) * column_tiles
    unit_tiles, depth = ConvolutionTuning.of(target).gradient_unit_tiles, volume(boxes[0])
    parts = tile.parts(arithmetic, depth, tiles * groups, sums.most_parts, unit_tiles)
    if parts.depth > _MAX_PART_DEPTH:
        parts = Parts.of(
            depth, min(ceil_div(depth, _MAX_PART_DEPTH), sums.most_parts), 1, tile.depth
        )

    in_scratch = parts.number > 1 or len(boxes) > 1
    same = {
        "output": sums.output(sums.matrix),
        "partial": sums.fields(parts.number, in_scratch),
        "column_tiles": Divisor(column_tiles),
        "filters": filtering.filters,
        "channels": filtering.channels,
    }
    constants = {"IN_BOXES": bool(source.copy or dy.copy), "VEC": pack}
    names = "gradient_in_tiles.hip", "correlate_tiles"
    kernel, steps = _Kernel(*names, filtering, source, arithmetic, tile, constants), []
    for number, box in enumerate(boxes):
        rows, first = dy.fetch(box, arithmetic, "images")
        offset = dy.copied_bytes(box)
        values, second = source.fetch(kernel.sources(box), arithmetic, "images", offset)
        factors = (
            feeds[0].factor(rows, None, None, dy.channels),
            source.located(feeds[1], values, columns),
        )
        product = arithmetic.product(factors, volume(box), groups, tiles, parts)
        arguments = {"product": product, "adds": int(number > 0)}
        steps += [*first, *second, kernel.step(box, same | arguments)]
    return sums.plan(steps, parts.number, in_scratch)


class _Kernel(NamedTuple):
    """One that multiplies the source's windows, for a box of positions at a time."""

    file: str
    name: str
    filtering: Filtering
    source: Side
    arithmetic: Arithmetic
    tile: Tiling
    constants: Mapping[str, int]

    def sources(self, box: Box) -> Box:
        """Where there is no copy, they are whole images."""
        if self.source.copy:
            return staging.sources_under(self.filtering.sweeps, box)
        return (*self.source.image.whole[:-1], box[-1])

    def step(self, box: Box, arguments: Mapping[str, Any], tap_pitch: int = 1) -> Kernels:
        filtering, source, tile = self.filtering, self.source, self.tile
        target = self.arithmetic.target
        channels, sources = source.groups * source.channels, self.sources(box)
        unfolding = {
            "axes": filtering.axes(box, sources, channels, tap_pitch),
            "channels": Divisor(source.channels),
            "image_pitch": volume(sources[:-1]) * channels,
        }
        constants = {**tile.constants, **filtering.constants, **self.constants}
        constants["REREADS_SOURCE"] = _rereads(source, target)
        constants["OVERSIZED"] = arguments["product"]["all_tiles"] > target.max_blocks
        step = self.arithmetic.kernels(
            f"convolution/{self.file}",
            Launch(self.name, 0, prefetches=True),
            tile.waves,
            tile.shared_bytes,
            constants,
            {**arguments, "unfolding": unfolding},
        )
        return replace(step, largest_derived=filtering.largest_derived(sources, channels))


def _tile_lines(lines: int, target: Target) -> int:
    """The side of a tile that covers so many lines at the least cost."""
    overhead, most = ConvolutionTuning.of(target).tile_overhead, TileTuning.of(target).tile_columns
    sides = (_STEP_LINES << n for n in range((most // _STEP_LINES).bit_length()))
    return min(sides, key=lambda side: ceil_div(lines, side) * (side + overhead))


def _other_side(lines: int, target: Target) -> int:
    """A narrow tile is longer, if that leaves shared memory for as many blocks."""
    tuning, long = TileTuning.of(target), ConvolutionTuning.of(target).long_tile
    fits = 2 * (long + lines) * MIN_LINE_BYTES * tuning.resident_tiles <= target.lds_bytes
    return long if fits and 2 * lines <= tuning.tile_columns else tuning.tile_rows


def _gradient_tile(rows: int, columns: int, target: Target) -> tuple[int, int]:
    """Each wave needs a step's worth of both sides."""
    height, width = _tile_lines(rows, target), _tile_lines(columns, target)
    return height, max(width, MIN_WAVES * _STEP_LINES**2 // height)


def _rereads(source: Side, target: Target) -> bool:
    """Whether neighbouring taps share cache lines, which the nearest cache should then keep."""
    return source.channels * source.input.itemsize % TileTuning.of(target).line_bytes > 0


def _tiling(
    arithmetic: Arithmetic, source: Side, rows: int, columns: int, **settings: int
) -> Tiling:
    """That cache is what shared memory leaves over, so for it the buffers' lines are short."""
    if _rereads(source, arithmetic.target):
        settings["line_bytes"] = MIN_LINE_BYTES
    return tiling(arithmetic._replace(target=tuned(arithmetic.target, **settings)), rows, columns)


def _convolving_tile(
    arithmetic: Arithmetic, source: Side, filters: int, depth: int, last: bool
) -> Tiling:
    tuning, narrow = TileTuning.of(arithmetic.target), _tile_lines(filters, arithmetic.target)
    other, settings = _other_side(narrow, arithmetic.target), {}
    if depth * arithmetic.input.itemsize <= tuning.line_bytes:
        # One buffer has all of k, so only more waves can hide the wait for it.
        settings = {"stages": 2, "reads_ahead": 0, "doubles_sums": 0}
    elif narrow * other == tuning.tile_rows * tuning.tile_columns and (narrow < other) == last:
        # The windows of so many lines, or stores of single values, need the registers.
        settings = {"reads_ahead": 0}
    return _tiling(arithmetic, source, *((other, narrow) if last else (narrow, other)), **settings)
