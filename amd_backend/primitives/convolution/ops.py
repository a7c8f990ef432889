"""The Ops of convolution and deconvolution."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY
from functools import cached_property
from typing import Any, ClassVar

from amd_backend.core import formula
from amd_backend.core.axes import ceil_div
from amd_backend.core.dtypes import FLOATS
from amd_backend.core.formula import CARRIED
from amd_backend.core.layout import Layout
from amd_backend.core.op import BackwardOp
from amd_backend.core.operands import Matrix, Operand
from amd_backend.core.options import as_channel_axis, as_choice, as_count, as_flag
from amd_backend.core.plan import Plan
from amd_backend.core.ports import Ports
from amd_backend.core.quantities import as_quantity
from amd_backend.core.tuning import ProblemClass, up_to
from amd_backend.devices import Target
from amd_backend.loops.tiles.op import QUANTITIES, ProductOp
from amd_backend.loops.windows.axes import (
    MAX_EXTENT,
    Extents,
    Padding,
    Slide,
    each_axis,
    each_padding,
    spatial_axes,
)
from amd_backend.primitives.convolution.geometry import Filtering, Image, Sweep
from amd_backend.primitives.convolution.partial import plain_output
from amd_backend.primitives.convolution.variants import VARIANTS, Passes


class _FilteringOp(ProductOp):
    _: KW_ONLY
    stride: Extents = 1
    padding: Padding | str = 0
    dilation: Extents = 1
    groups: int = 1
    axis: int = 1
    training: bool = True

    variants = VARIANTS
    transposed: ClassVar[bool]

    def declare(self, ports: Ports) -> None:
        element = self.declare_operands(ports)
        as_flag("training", self.training)
        shape = list(self.x.shape)
        for axis, sweep in zip(self._spatial_axes, self._sweeps, strict=True):
            shape[axis] = sweep.results
        shape[self.channel_axis] = filters = self._filters
        if self.bias is not None:
            ports.add_input("bias", self.bias, (filters,), types=None)
        ports.add_result("y", Layout(shape, element, str(self.x.format)))
        _ = self.filtering

    def sweep(self, index: int, slide: Slide) -> Sweep:
        """Along that spatial axis, on which x has the slide's inputs."""
        raise NotImplementedError

    def same_padding(self, slide: Slide) -> int:
        """On both sides together."""
        raise NotImplementedError

    @cached_property
    def channel_axis(self) -> int:
        return as_channel_axis(self.axis, self.x.shape)

    @cached_property
    def _spatial_axes(self) -> list[int]:
        return spatial_axes("x", self.x, self.axis)

    @cached_property
    def _sweeps(self) -> list[Sweep]:
        rank, sizes = len(self._spatial_axes), self.weights.shape[2:]
        inputs = [self.x.shape[axis] for axis in self._spatial_axes]
        if len(sizes) != rank or not 0 < min(sizes) <= max(sizes) <= MAX_EXTENT:
            raise ValueError(
                f"weights has shape {self.weights.shape}; x has shape {self.x.shape}, which starts "
                f"with a batch axis, so it must have 2 axes of channels and then {rank} of "
                "1 to 2**30 taps"
            )
        if not min(inputs):
            raise ValueError(
                f"x has shape {self.x.shape}; only its batch and channels may be empty"
            )
        options = (each_axis(name, getattr(self, name), rank) for name in ("stride", "dilation"))
        slides = [Slide(*own) for own in zip(inputs, sizes, *options, strict=True)]
        if not isinstance(self.padding, str):
            pads = each_padding(self.padding, rank)
        elif as_choice("padding", self.padding, ("same", "valid")) == "same":
            pads = [[total // 2, total - total // 2] for total in map(self.same_padding, slides)]
        else:
            pads = each_padding(0, rank)
        padded = (s._replace(before=b, after=a) for s, (b, a) in zip(slides, pads, strict=True))
        return [self.sweep(*numbered) for numbered in enumerate(padded)]

    @cached_property
    def _filters(self) -> int:
        """The channels of y."""
        groups, shape = as_count("groups", self.groups), self.weights.shape
        channels = self.x.shape[self.channel_axis]
        if channels % groups or shape[0] % groups:
            raise ValueError(
                f"groups is {groups}; it must divide both x's {channels} channels and the first "
                f"axis of weights, which has shape {shape}"
            )
        place, wanted = ("first", channels) if self.transposed else ("second", channels // groups)
        if shape[not self.transposed] != wanted:
            raise ValueError(
                f"weights has shape {shape}; x has {channels} channels on axis {self.channel_axis} "
                f"and groups is {groups}, so its {place} axis must be {wanted} long"
            )
        return shape[1] * groups if self.transposed else shape[0]

    @cached_property
    def filtering(self) -> Filtering:
        x, weights = self._image("x", self.channel_axis), self._image("weights", 1)
        y = Image.of("y", self.ports.layouts["y"], self.channel_axis)
        rest = y, self._sweeps[::-1], int(self.groups), self.compute_type
        return Filtering(x, weights.transpose if self.transposed else weights, *rest)

    def problem_class(self, default: Plan) -> ProblemClass:
        return self.class_named(*self.layer)

    @property
    def layer(self) -> list[str]:
        """It has nothing of the batch or the image, for which no other kernel may be needed."""
        filtering, taps = self.filtering, math.prod(self.weights.shape[2:])
        order = "last" if filtering.result.is_channels_last else "first"
        sizes = f"{up_to(filtering.channels, 4)} channels by {up_to(filtering.filters, 4)} filters"
        strided = any(sweep.stride > 1 for sweep in filtering.sweeps)
        return [f"channels {order}", sizes, f"{up_to(taps, 4)} taps", *["strided"] * strided]

    def _image(self, port: str, channel: int) -> Image:
        layout = self.ports.layouts[port]
        quantities = (
            None if value is None else as_quantity(name, value, layout.shape, (), self.compute_type)
            for name in QUANTITIES[port]
            for value in [getattr(self, name)]
        )
        return Image.of(port, layout, channel, *quantities)

    def _output(self, matrix: Matrix) -> Mapping[str, Any]:
        first = CARRIED
        if self.bias is not None:
            bias = Operand.of("bias", self.bias, matrix.shape, self.channel_axis)
            first = formula.binary("add", CARRIED, formula.read(bias))
        y = matrix.view("y", self.ports.layouts["y"])
        return {"y": y, **self.epilogue.arguments(matrix, first)}

    def loop(self, target: Target) -> Passes:
        return Passes(self.filtering, self._output)


class ConvolutionOp(_FilteringOp):
    transposed = False

    def same_padding(self, slide: Slide) -> int:
        last = (ceil_div(slide.inputs, slide.stride) - 1) * slide.stride
        return max(last + slide.span - slide.inputs, 0)

    def sweep(self, index: int, slide: Slide) -> Sweep:
        if slide.outputs < 1:
            raise ValueError(
                f"x has shape {self.x.shape}; with its padding, axis {self._spatial_axes[index]} "
                f"must hold a window of {slide.span}"
            )
        return Sweep(slide.inputs, slide.outputs, *slide[1:6])


class DeconvolutionOp(_FilteringOp):
    _: KW_ONLY
    output_padding: Extents = 0

    transposed = True

    def same_padding(self, slide: Slide) -> int:
        return max(slide.span - slide.stride, 0)

    def sweep(self, index: int, slide: Slide) -> Sweep:
        extra = each_axis("output_padding", self.output_padding, len(self._spatial_axes), 0)[index]
        if extra >= (limit := max(slide.stride, slide.dilation)):
            raise ValueError(
                f"output_padding is {self.output_padding}; on axis {self._spatial_axes[index]} it "
                f"must be less than {limit}, the larger of the stride and the dilation"
            )
        whole = (slide.inputs - 1) * slide.stride + slide.span + extra
        results = whole - slide.before - slide.after
        if isinstance(self.padding, str) and self.padding == "same":
            results = slide.inputs * slide.stride + extra
        if results < 1:
            raise ValueError(
                f"padding is {self.padding}; on axis {self._spatial_axes[index]} it must leave "
                f"some of the {whole} results"
            )
        return Sweep(slide.inputs, results, *slide[1:6], transposed=True)


class _FilteringBackwardOp(BackwardOp):
    forward: _FilteringOp
    _: KW_ONLY
    data: bool = True
    params: bool = True

    variants = VARIANTS
    saved = ("x", "weights")

    def declare(self, ports: Ports) -> None:
        forward, data, params = (
            self.forward,
            as_flag("data", self.data),
            as_flag("params", self.params),
        )
        names = (*QUANTITIES["x"], *QUANTITIES["weights"], "dst_zero_point")
        quantized = [name for name in names if getattr(forward, name) is not None]
        arrays = {"weights": forward.weights, "bias": forward.bias}
        quantized += [
            f"{n} of type {a.dtype}" for n, a in arrays.items() if a and a.element not in FLOATS
        ]
        if quantized:
            raise ValueError(
                f"the forward pass had {quantized[0]}; only one in float types, with no scale or "
                "zero point, has a backward pass"
            )
        if not (data or params):
            raise ValueError("data and params are both False; one of them must be True")
        wanted = {"x": data and forward.x} | (arrays if params else {})
        for name, layout in wanted.items():
            if layout:
                ports.add_result(f"d{name}", layout.dense())

    def problem_class(self, default: Plan) -> ProblemClass:
        wanted = [name for name in ("dx", "dweights") if name in self.ports.layouts]
        return self.class_named(" and ".join(wanted), *self.forward.layer)

    def loop(self, target: Target) -> Passes:
        layouts, channel = self.ports.layouts, self.forward.channel_axis
        forward = self.forward.filtering._replace(result=Image.of("dy", layouts["dy"], channel))
        dx = Image.of("dx", layouts.get("dx", layouts["x"]), channel)
        passes = Passes(
            forward.transpose._replace(result=dx), plain_output(dx) if self.data else None
        )
        if not self.params:
            return passes
        correlation = forward.transpose if self.forward.transposed else forward
        correlation = correlation._replace(weights=Image.of("dweights", layouts["dweights"], 1))
        return passes._replace(correlation=correlation, dbias=layouts.get("dbias"))


class ConvolutionBackwardOp(_FilteringBackwardOp):
    forward: ConvolutionOp


class DeconvolutionBackwardOp(_FilteringBackwardOp):
    forward: DeconvolutionOp
