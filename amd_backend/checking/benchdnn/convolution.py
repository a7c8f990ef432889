"""A problem of benchdnn's conv or deconv driver, as one of our lines."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from amd_backend.checking.benchdnn.attributes import (
    Options,
    mask_of,
    masked,
    other_attributes,
    quantities,
)
from amd_backend.checking.benchdnn.tensors import (
    array,
    choice,
    format_of,
    reason_to_skip,
    skip,
    tensor,
    types_and_strides,
)
from amd_backend.checking.dice import Shape
from amd_backend.checking.records.windows import listed
from amd_backend.core.layout import Layout
from amd_backend.core.tags import Block, Format
from amd_backend.loops.windows.axes import Slide

_SIDES = ("src", "wei", "dst")
_DIRECTIONS = ("FWD_B", "FWD_D", "FWD_I", "BWD_D", "BWD_W", "BWD_WB")
_SIZE = re.compile(r"(g|mb|[io]c|[iokspd][dhw])([0-9]+)_?")
# The sizes along a spatial axis that mean the same as leaving them out.
_UNSET = {"i": 0, "o": 0, "k": 0, "s": 1, "p": 0, "d": 0}


class _Geometry(NamedTuple):
    transposed: bool
    x: Shape
    y: Shape
    groups: int
    grouped: bool
    """Whether oneDNN's weights have an axis of groups, as they do even with g1."""
    slides: list[Slide]
    """A deconvolution's run along y. `after` is negative where the windows end before the axis."""

    @property
    def onednn_weights(self) -> Shape:
        channels = self.y[1] // self.groups, self.x[1] // self.groups
        return (*[self.groups] * self.grouped, *channels, *(slide.size for slide in self.slides))

    @property
    def weights_axes(self) -> list[int]:
        """oneDNN's axis for each of ours. Our first also takes in the groups."""
        filters, channels, *taps = range(self.grouped, len(self.onednn_weights))
        return [channels, filters, *taps] if self.transposed else [filters, channels, *taps]

    @property
    def weights(self) -> Shape:
        first, *rest = (self.onednn_weights[axis] for axis in self.weights_axes)
        return (self.groups * first, *rest)


def convolution(descriptor: str, options: Options, transposed: bool) -> str:
    name = "deconvolution" if transposed else "convolution"
    direction = choice("--dir", options["dir"], _DIRECTIONS)
    algorithms = ("direct", "wino") if transposed else ("direct", "wino", "auto")
    choice("--alg", options["alg"].lower().removeprefix(f"{name}_"), algorithms)
    geometry = _geometry(descriptor, int(options["mb"]), transposed)
    types, strides = types_and_strides(options["dt"], options["strides"])
    x = tensor(types[0], geometry.x, options["stag"], strides[0])
    weights = _weights(types[1], geometry, options["wtag"], strides[1])
    y = tensor(types[2], geometry.y, options["dtag"], strides[2])

    words = [f"x={x}", f"weights={weights}"]
    bias = options["bia-dt"]
    if direction in ("FWD_B", "BWD_WB"):  # these overrule --bia-dt
        bias = "f64" if types[1] == "f64" else "f32"
    if bias != "undef" and direction != "BWD_D":
        words.append(f"bias={array(bias, geometry.y[1:2])}")
    words += _window_options(geometry)
    more = [*_quantities(options, geometry), *other_attributes(options, geometry.y, y, 1)]
    if direction.startswith("FWD"):
        words += [*more, f"out={y}", *["training=False"] * (direction == "FWD_I")]
        return " ".join([f"{name}_forward", *words])
    if more or {*types} & {"s8", "u8", "s32"}:
        words.append(skip("a backward pass with integers or attributes"))
    if direction == "BWD_D":
        words += [f"dy={y}", f"out={x}", "params=False"]
    else:
        words += [f"dy={y}", f"out.dweights={weights}", "data=False"]
    return " ".join([f"{name}_backward", *words])


def _geometry(descriptor: str, batch: int, transposed: bool) -> _Geometry:
    given = {name: int(size) for name, size in _SIZE.findall(descriptor)}
    depth, height, width = (
        {name[0]: size for name, size in given.items() if name[1:] == axis} for axis in "dhw"
    )
    present = [any(axis[k] != _UNSET[k] for k in axis) for axis in (depth, height, width)]
    if _SIZE.sub("", descriptor) or not (given.get("ic") and given.get("oc") and any(present)):
        raise ValueError(f"{descriptor!r} must be a problem such as g2mb8ic16ih28oc32kh3ph1")
    axes = [depth, height, width][present.index(True) :]
    if sum(present) == 1:  # a square or a cube
        axes = axes[:1] * len(axes)
    groups = given.get("g", 1)
    if not groups or given["ic"] % groups or given["oc"] % groups:
        raise ValueError(f"g is {groups}; it must divide both ic and oc")
    slides = [
        _slide(sizes, letter, transposed)
        for sizes, letter in zip(axes, "dhw"[-len(axes) :], strict=True)
    ]
    extents = [slide.inputs for slide in slides], [slide.outputs for slide in slides]
    batch = batch or given.get("mb", 2)
    x, y = (
        (batch, given["ic"], *extents[transposed]),
        (batch, given["oc"], *extents[not transposed]),
    )
    return _Geometry(transposed, x, y, groups, "g" in given, slides)


def _slide(sizes: Mapping[str, int], letter: str, transposed: bool) -> Slide:
    """The result's extent follows from the padding, or the padding from that extent."""
    inputs, outputs, size, stride, before, gaps = (sizes.get(k, v) for k, v in _UNSET.items())
    if not (inputs and size and stride):
        raise ValueError(f"i{letter} and k{letter} must be given, and they and s{letter} not be 0")
    slide = Slide(inputs, size, stride, gaps + 1, before, before)
    if not outputs:
        outputs = (inputs - 1) * stride + slide.span - 2 * before
        if not transposed:
            outputs = _towards_zero(inputs + 2 * before - slide.span, stride) + 1
        if outputs < 1:
            raise ValueError(f"the other sizes make o{letter} {outputs}; it must be positive")
    covered, windows = (outputs, inputs) if transposed else (inputs, outputs)
    padding = (windows - 1) * stride + slide.span - covered
    before = sizes.get("p", _towards_zero(padding, 2) if sizes.get("o") else 0)
    return slide._replace(inputs=covered, before=before, after=padding - before)


def _towards_zero(dividend: int, divisor: int) -> int:
    return abs(dividend) // divisor * (-1 if dividend < 0 else 1)


def _window_options(geometry: _Geometry) -> Iterator[str]:
    """Those that are not the defaults.

    What lies past the last window is inputs that a convolution does not use, and results that a
    deconvolution has as its output padding.
    """
    slides = geometry.slides
    if any(slide.before < 0 or slide.after <= -slide.stride for slide in slides):
        yield skip("invalid in benchdnn: a result that is too small or too large for its windows")
    options: dict[str, tuple[list[object], object]] = {
        "stride": ([slide.stride for slide in slides], 1),
        "padding": ([(slide.before, max(slide.after, 0)) for slide in slides], (0, 0)),
        "output_padding": ([max(-slide.after, 0) * geometry.transposed for slide in slides], 0),
        "dilation": ([slide.dilation for slide in slides], 1),
    }
    for name, (values, default) in options.items():
        if any(value != default for value in values):
            yield listed(name, values)
    if geometry.groups > 1:
        yield f"groups={geometry.groups}"


def _weights(dtype: str, geometry: _Geometry, tag: str, strides: str) -> str:
    """In our shape, with each element where the tag or the strides of oneDNN's shape put it."""
    if tag in ("any", "undef") and not strides:
        return tensor(dtype, geometry.weights, tag)
    shape, axes = geometry.onednn_weights, geometry.weights_axes
    if reason_to_skip(text := tensor(dtype, shape, tag, strides)):
        return text
    if strides:
        layout = Layout(shape, "f32", strides=[int(step) for step in strides.split("x")])
    else:
        layout = Layout(shape, "f32", str(format_of(tag, len(shape))))
    if geometry.grouped:
        if (merged := _merged_axis(layout, axes[0])) is None:
            return skip("weights whose groups and channels do not make one axis")
        axes = [merged, *axes[1:]]
    if strides:
        return array(dtype, geometry.weights, ",".join(str(layout.strides[a]) for a in axes))
    order = tuple(axes.index(axis) for axis in layout.format.order if axis in axes)
    blocks = tuple(Block(axes.index(a), size) for a, size in layout.format.blocks if a in axes)
    return array(dtype, geometry.weights, str(Format(order, blocks)))


def _merged_axis(layout: Layout, inner: int) -> int | None:
    """Of the groups' axis and `inner`, the one whose steps in memory can serve both as one axis."""
    groups, channels = layout.digits[0], layout.digits[inner]
    padded = math.prod(digit.extent for digit in channels)
    if math.prod(digit.extent for digit in groups) == 1:
        return inner
    if padded == 1:
        return 0
    follows = [digit.stride for digit in groups] == [channels[-1].extent * channels[-1].stride]
    return inner if follows and padded == layout.shape[inner] else None


def _quantities(options: Options, geometry: _Geometry) -> Iterator[str]:
    for each in quantities(options):
        yield from each.skips(_SIDES)
        if any(size > 1 for size in each.group):
            yield skip("groups in a convolution's scales or zero points")
        shape = masked(mask_of(each.policy), geometry.x if each.side == "src" else geometry.y)
        if each.side == "wei":
            shape = masked(_weights_mask(each.policy, geometry), geometry.weights)
        value = array(each.dtype, shape) if each.value is None else each.value
        yield f"{each.side.replace('wei', 'weights')}_{each.kind}={value}"


def _weights_mask(policy: str, geometry: _Geometry) -> int:
    """Over our axes. What varies with the group varies along all of our first axis."""
    per_filter = 3 if geometry.grouped else 1
    mask = per_filter if policy.lower() == "per_oc" else mask_of(policy)
    ours = sum((mask >> axis & 1) << place for place, axis in enumerate(geometry.weights_axes))
    return ours | (mask & 1 if geometry.groups > 1 else 0)
