"""Copies in scratch, for arrays whose channels the tile loop cannot load in whole packs."""

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from amd_backend.core import formula
from amd_backend.core.axes import ceil_div, count, next_power_of_two, stride_along
from amd_backend.core.dtypes import DType
from amd_backend.core.operands import Divisor, Instance, Matrix, Operand, Place, temporary
from amd_backend.core.plan import SCRATCH_ALIGNMENT, Kernels, Launch
from amd_backend.devices import Target
from amd_backend.loops.tiles.results import dense
from amd_backend.primitives.convolution.geometry import (
    AXIS_NAMES,
    BatchMatrix,
    Box,
    Filtering,
    Image,
    Sweep,
)
from amd_backend.primitives.convolution.tuning import ConvolutionTuning

FILE = "convolution/stage.hip"
# With more, planning would take seconds.
_MAX_BOXES = 512
_GOOD_SHARE = 0.9


class Copy(NamedTuple):
    """Channels-last, with each group's channels filled out to whole packs."""

    image: Image
    groups: int
    pack: int
    element: DType
    dequantizes: bool = False
    filler: Operand | Instance | None = None
    """The value that stands for 0, if that is not 0."""

    @property
    def channels(self) -> int:
        """Of a group, filled out."""
        return ceil_div(self.image.channels.extent // self.groups, self.pack) * self.pack

    def nbytes(self, pixels: int) -> int:
        nbytes = pixels * self.groups * self.channels * self.element.itemsize
        return nbytes + -nbytes % SCRATCH_ALIGNMENT

    def place(self, name: str, box: Box, offset: int = 0) -> Place:
        return temporary(name, offset + self.nbytes(volume(box)))._replace(offset=offset)

    def step(self, box: Box, place: Place, compute_type: DType, target: Target) -> Kernels:
        tuning, image = ConvolutionTuning.of(target), self.image._replace(folded=None)
        channels, pixels = self.image.channels.extent // self.groups, volume(box)
        packs = self.groups * self.channels // self.pack
        tile_packs = min(tuning.copy_packs, next_power_of_two(packs))
        tile_pixels = tuning.copy_threads * tuning.copy_unroll // tile_packs
        tiles = ceil_div(pixels, tile_pixels) * ceil_div(packs, tile_packs)

        kind = BatchMatrix if image.batch == 0 else Matrix
        folded, axes = self.image.folded, (image.channels, *image.pixels, image.images)
        split = 2 if folded else 1
        matrix = kind(image.layout.shape, axes[split:], axes[:split])
        plain = image._replace(factor=image.factor._replace(scale=None, zero_point=None))
        arguments = {
            "source": (image if self.dequantizes else plain).quantized(matrix),
            "filler": formula.located(self.filler, Matrix((), (), ())),
            "y": dense(self.element, place, pixels, packs * self.pack, self.pack),
            "box": _box_fields(image, box, folded),
            "pixels": pixels,
            "channels": channels,
            "row_values": count(axes[:2]),
            "group_packs": Divisor(self.channels // self.pack),
            "packs": packs,
            "pack_tiles": Divisor(ceil_div(packs, tile_packs)),
            "tiles": tiles,
        }
        constants = {
            "VEC": self.pack,
            "TILE_PIXELS": tile_pixels,
            "TILE_PACKS": tile_packs,
            "ADJACENT": abs(stride_along(image.channels, image.factor.values.addressing)) != 1,
            "FOLDS": bool(folded),
            "FILLS": channels != self.channels,
        }
        rest = compute_type, constants, arguments, [Launch("stage_box", tiles)]
        reach = folded.reach(folded.results) + folded.before if folded else 0
        return Kernels(FILE, tuning.copy_threads, *rest, reach * image.channels.extent)


def volume(box: Box) -> int:
    return math.prod(map(len, box))


def sources_under(sweeps: Sequence[Sweep], box: Box) -> Box:
    """Along an axis that the box does not divide, they are all the sources."""
    spatial = (
        range(s.sources) if len(own) == s.positions else s.sources_under(own)
        for s, own in zip(sweeps, box, strict=False)
    )
    return (*spatial, box[-1])


def boxes(
    filtering: Filtering, source: Copy | None, result: Copy | None, budget: int
) -> list[Box] | None:
    """Of positions, so that each one's copies fit the budget. None if that takes too many.

    It halves the slowest axis along which the boxes would hardly overlap, or else the best one.
    """
    sweeps, extents = filtering.sweeps, [len(each) for each in filtering.positions]
    lengths, axes = list(extents), [*sweeps, Sweep(extents[-1], extents[-1])]

    def nbytes() -> int:
        box = tuple(map(range, lengths))
        copies = ((source, sources_under(sweeps, box)), (result, box))
        return sum(copy.nbytes(volume(own)) for copy, own in copies if copy)

    def new_share(axis: int) -> tuple[float, int]:
        """Of the sources under half of the length, those that are not also the next box's."""
        half, sweep = ceil_div(lengths[axis], 2), axes[axis]
        share = min(half * sweep.source_stride / sweep.reach(half), _GOOD_SHARE)
        return share if lengths[axis] > 1 else 0, axis

    while nbytes() > budget:
        share, axis = max(map(new_share, range(len(lengths))))
        lengths[axis] = ceil_div(lengths[axis], 2)
        if share < 1 / 2 or math.prod(map(ceil_div, extents, lengths)) > _MAX_BOXES:
            return None
    pieces = (
        [range(start, min(start + length, extent)) for start in range(0, extent, length or 1)]
        for extent, length in zip(extents, lengths, strict=True)
    )
    return list(product(*(each or [range(0)] for each in pieces)))


def first_pixel(image: Image, starts: Sequence[int]) -> int:
    """The number of the pixel at these coordinates, fastest first."""
    extents = [len(each) for each in image.whole]
    return sum(start * math.prod(extents[:n]) for n, start in enumerate(starts))


def _box_fields(image: Image, box: Box, folded: Sweep | None) -> dict[str, object]:
    """The kernels' Box. If it is folded, the pitches count rows, and the rest a row's values."""
    missing = [1] * (len(AXIS_NAMES) + 1 - len(box))
    lengths = [*map(len, box[:-1]), *missing]
    width, height, depth = [*map(len, image.whole[:-1]), *missing]
    first_row = first_pixel(image, [0, *(each.start for each in box[1:])]) // width
    pitch, stride, before = width, 1, 0
    if folded:
        pitch, stride, before = (
            1,
            *(n * image.channels.extent for n in (folded.stride, folded.before)),
        )
    return {
        "first": first_row * pitch,
        "origin": box[0].start * stride - before,
        "stride": stride,
        **dict(zip(AXIS_NAMES, map(Divisor, lengths), strict=True)),
        "row_pitch": pitch,
        "plane_pitch": pitch * height,
        "image_pitch": pitch * height * depth,
    }
