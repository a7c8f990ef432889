"""Side: an image or the weights, as a factor of the tile loop, in place or through a copy."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from amd_backend.core import formula
from amd_backend.core.axes import NOWHERE, Axis, IndexMap, merge
from amd_backend.core.dtypes import S8, DType
from amd_backend.core.layout import Digit
from amd_backend.core.operands import Instance, Matrix, Place, View
from amd_backend.core.plan import Kernels
from amd_backend.loops.tiles.arithmetic import Arithmetic, Feed, quad_of
from amd_backend.loops.tiles.product import Factor
from amd_backend.loops.tiles.results import dense
from amd_backend.primitives.convolution.geometry import NO_AXIS, Box, Image
from amd_backend.primitives.convolution.staging import Copy, first_pixel, volume

_ANY = (Axis(2, NO_AXIS),)
"""For an index that makes no difference."""


class Side(NamedTuple):
    image: Image
    groups: int
    input: DType
    """The type that the matrix step takes."""
    early: bool = False
    """Whether its values are dequantized one by one, because their sums cannot be."""
    copy: Copy | None = None

    @property
    def channels(self) -> int:
        """Of a group, as the tile loop sees them."""
        return self.copy.channels if self.copy else self.image.channels.extent // self.groups

    @property
    def pack(self) -> int:
        return quad_of(self.input)

    @property
    def _flat(self) -> Matrix:
        image = self.image
        return Matrix((), (), (image.channels, *image.pixels, image.images))

    @property
    def in_packs(self) -> bool:
        """Whether it is dense and channels-last, with a group's channels in whole packs."""
        if self.copy or self.image.folded:
            return bool(self.copy)
        digits, terms = self._flat.view_of(self.image.factor.values).inner
        is_dense = len(digits) == 1 and digits[0].stride == 1 and not terms
        return is_dense and self.channels % self.pack == 0

    def copied(self, fills_with_zero_point: bool = False) -> "Side":
        """Through a copy, unless the tile loop can take it as it is."""
        if self.in_packs and not self.early:
            return self
        own, _, zero_point = self.image.factor
        element = self.input if self.early else S8 if own.element.bits < 8 else own.element
        filler = zero_point if fills_with_zero_point and not self.early else None
        copy = Copy(self.image, self.groups, self.pack, element, self.early, filler)
        return self._replace(copy=copy)

    def copied_bytes(self, box: Box) -> int:
        return self.copy.nbytes(volume(box)) if self.copy else 0

    def feed(self, across: bool = False, padded: bool = False) -> Feed:
        values, _, zero_point = self._remaining
        element, early = self.copy.element if self.copy else values.element, self._is_still_early
        return Feed(element, across, self.in_packs, early, zero_point is not None, padded)

    def fetch(
        self, box: Box, arithmetic: Arithmetic, space: str, offset: int = 0
    ) -> tuple[View, list[Kernels]]:
        """The box as pixels by channels, and the step of any copy.

        That goes `offset` bytes into the temporary of this name.
        """
        image, channels = self.image, self.groups * self.channels
        if self.copy:
            place = self.copy.place(space, box, offset)
            step = self.copy.step(box, place, arithmetic.compute_type, arithmetic.target)
            return dense(self.copy.element, place, volume(box), channels, self.pack), [step]
        values = image.factor.values
        if not self.in_packs:
            return Matrix((), self._flat.inner[1:], [image.channels]).view_of(values), []
        start = first_pixel(image, [own.start for own in box]) * channels * values.element.bits // 8
        pixels = merge(
            Digit(len(own), volume(image.whole[:n]) * channels) for n, own in enumerate(box)
        )
        maps = IndexMap(pixels), IndexMap((Digit(channels, 1),))
        return View(Place(values.port, start), values.element, *maps, self.pack), []

    def located(
        self, feed: Feed, fetched: View, lines: int, of_lines: Sequence[Axis] = _ANY
    ) -> Instance:
        """The kernels' Factor, with one index for its values.

        Its sums' scales and zero points lie along `of_lines`.
        """
        if self.in_packs:
            size = math.prod(d.extent for d in (*fetched.outer.digits, *fetched.inner.digits))
            values = replace(fetched, outer=NOWHERE, inner=IndexMap((Digit(size, 1),)))
        else:
            values = self._flat.view_of(self._remaining.values)
        matrix = self._flat if self._is_still_early else Matrix((), of_lines, _ANY)
        return feed.factor(
            values, *(formula.located(q, matrix) for q in self._remaining[1:]), lines
        )

    @property
    def _is_still_early(self) -> bool:
        return self.early and not self.copy

    @property
    def _remaining(self) -> Factor:
        """The factor, without the scale and the zero point if its copy has applied them."""
        factor = self.image.factor
        return Factor(factor.values) if self.early and self.copy else factor
