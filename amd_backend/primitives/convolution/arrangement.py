"""Arrangement: which of a convolution's factors are copied to scratch, and in which boxes.

They are copied where that lets the tile loop load whole packs. If the copies do not fit, both are
gathered where they lie, a value at a time.
"""

from collections.abc import Iterator
from typing import NamedTuple

from amd_backend.core.dtypes import F64, DType, integer_range, is_integer
from amd_backend.core.operands import Operand
from amd_backend.devices import Target
from amd_backend.loops.tiles.arithmetic import dequantized_type, quad_of
from amd_backend.loops.tiles.product import is_whole
from amd_backend.loops.tiles.steps import input_type
from amd_backend.primitives.convolution import staging
from amd_backend.primitives.convolution.factors import Side
from amd_backend.primitives.convolution.geometry import Box, Filtering, Image
from amd_backend.primitives.convolution.tuning import ConvolutionTuning


class Arrangement(NamedTuple):
    filtering: Filtering
    source: Side
    other: Side
    """The weights, or for their gradient, the gradient of the result."""
    boxes: list[Box]


def for_convolving(filtering: Filtering, target: Target) -> Arrangement:
    tuning = ConvolutionTuning.of(target)
    early = _is_source_early(filtering), _are_weights_early(filtering)
    element = _input_type(filtering, filtering.weights, target)
    element = dequantized_type(filtering.compute_type) if any(early) else element
    room = filtering.weights.layout.nbytes + tuning.weights_scratch_bytes

    for form in _forms(filtering, element, target):
        source = Side(form.source, form.groups, element, early[0])
        weights = Side(form.weights, form.groups if form.weights.batch else 1, element, early[1])
        copied = source.copied(fills_with_zero_point=True), weights.copied()
        boxes = staging.boxes(form, copied[0].copy, None, tuning.image_scratch_bytes)
        if boxes and copied[1].copied_bytes(form.weights.whole) <= room:
            return Arrangement(form, *copied, boxes)
    return Arrangement(filtering, source, weights, [filtering.positions])


def for_correlating(filtering: Filtering, may_add: bool, target: Target) -> Arrangement:
    """Several boxes need room for the sums that they `may_add` to."""
    element = _input_type(filtering, filtering.result, target)
    budget = ConvolutionTuning.of(target).image_scratch_bytes
    for form in _forms(filtering, element, target):
        source, dy = (Side(image, form.groups, element) for image in (form.source, form.result))
        copied = source.copied(), dy.copied()
        boxes = staging.boxes(form, copied[0].copy, copied[1].copy, budget)
        if boxes and (len(boxes) == 1 or may_add):
            return Arrangement(form, *copied, boxes)
    return Arrangement(filtering, source, dy, [filtering.positions])


def _forms(filtering: Filtering, element: DType, target: Target) -> Iterator[Filtering]:
    """Folded first, if a pixel's channels would fill half a pack at most, as a picture's do."""
    sweep, pack = filtering.sweeps[0], quad_of(element)
    few = filtering.groups == 1 and 2 * filtering.channels <= pack
    most = ConvolutionTuning.of(target).max_folded_packs * pack * sweep.stride
    adjacent = sweep.size > 1 and sweep.dilation == 1 and not sweep.transposed
    if few and adjacent and filtering.channels * sweep.size <= most:
        yield filtering.folded
    yield filtering


def _input_type(filtering: Filtering, other: Image, target: Target) -> DType:
    """A gradient is summed in f64 if the forward pass was, even where neither factor is."""
    element = input_type((filtering.source.layout.element, other.layout.element), target)
    return F64 if filtering.compute_type == F64 and not is_integer(element) else element


def _is_source_early(filtering: Filtering) -> bool:
    """Padding is the zero point, so that must be one number that the source's type holds."""
    values, *quantities = filtering.source.factor
    zero_point = quantities[1]
    if any(isinstance(each, Operand) and each.addressing for each in quantities):
        return True
    if zero_point is None or not (is_integer(values.element) and is_whole(zero_point)):
        return zero_point is not None
    low, high = integer_range(values.element)
    if isinstance(zero_point, Operand):
        least, most = integer_range(zero_point.element)
        return least < low or most > high
    return not low <= zero_point.fields[0] <= high


def _are_weights_early(filtering: Filtering) -> bool:
    weights = filtering.weights
    values, scale, zero_point = weights.factor
    depth = (filtering.grouped(weights.channel)[0], *weights.pixels)
    arrays = [each for each in (scale, zero_point) if isinstance(each, Operand)]
    varies = any(a.extent > 1 and a.logical in q.addressing for a in depth for q in arrays)
    integers = is_integer(values.element) and is_integer(filtering.source.layout.element)
    return varies or (integers and not is_whole(zero_point))
