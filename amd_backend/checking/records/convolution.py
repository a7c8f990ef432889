"""The records of convolution and deconvolution."""

from collections.abc import Callable
from functools import partial
from typing import Any

from amd_backend import reference
from amd_backend.checking.dice import FLOAT_NAMES, Dice, Shape
from amd_backend.checking.outcome import Expectations, Outcome
from amd_backend.checking.record import Record
from amd_backend.checking.records.matmul import (
    BYTES,
    expect_product,
    operand_types,
    summed_products,
)
from amd_backend.checking.records.windows import image, listed, resized
from amd_backend.loops.windows.axes import Slide
from amd_backend.primitives.convolution import functions

_OPTIONS = ("stride", "padding", "output_padding", "dilation", "groups", "axis")
Reference = Callable[..., dict[str, Any]]


def _expect(formula: Reference, call: Outcome) -> Expectations:
    terms = call["weights"].size // max(call.got["y"].shape[call.get("axis", 1)], 1)
    return expect_product(call, partial(formula, **call.pick(*_OPTIONS)), terms)


def _expect_backward(formula: Reference, call: Outcome) -> Expectations:
    given, options = call.pick("dy", "x", "weights"), call.pick(*_OPTIONS)
    values = formula(**given, **options)
    sizes = formula(**{name: abs(array) for name, array in given.items()}, **options)
    x, dy, weights = (given[name] for name in ("x", "dy", "weights"))
    channels, filters = (max(array.shape[call.get("axis", 1)], 1) for array in (x, dy))
    terms = {"dx": weights.size // channels, "dbias": dy.size // filters}
    terms["dweights"] = min(x.size // channels, terms["dbias"])
    return {
        name: summed_products(call, values[name], sizes[name], terms[name], given)
        for name in values
    }


def _draw_slides(
    transposed: bool, dice: Dice, extents: list[int]
) -> tuple[list[str], Shape, list[int]]:
    """The options, the weights' taps and y's extents."""
    slides, extras = [], []
    for inputs in extents:
        size = dice.pick((1, 1, 2, 3, 3, 3, 4, 5, 19 if len(extents) == 1 else 2))
        strides = (1, 1, 1, 2, 2, 3, 4 if len(extents) < 3 else 1)
        slide = Slide(inputs, size, dice.pick(strides), dice.pick((1, 1, 1, 2, 3)))
        before, after = (int(dice.pick((0, 0, 0.34, 0.5, 0.5, 1.2)) * slide.span) for _ in "ba")
        if transposed:
            before = min(before, (inputs - 1) * slide.stride + slide.span - 1)
            after = min(after, (inputs - 1) * slide.stride + slide.span - 1 - before)
        else:
            after = max(after, slide.span - inputs - before)
        slides.append(slide._replace(before=before, after=after))
        extras.append(dice.pick(range(max(slide.stride, slide.dilation))))
    same = dice.chance(0.1)
    words = [
        listed("stride", (slide.stride for slide in slides)),
        "padding=same" if same else listed("padding", ((s.before, s.after) for s in slides)),
        listed("dilation", (slide.dilation for slide in slides)),
    ]
    outputs = [-(-s.inputs // s.stride) if same else s.outputs for s in slides]
    if transposed:
        words.append(listed("output_padding", extras))
        outputs = [
            s.inputs * s.stride + extra + (0 if same else s.span - s.stride - s.before - s.after)
            for s, extra in zip(slides, extras, strict=True)
        ]
    return words, tuple(slide.size for slide in slides), outputs


def _draw(transposed: bool, backward: bool, dice: Dice, shape: Shape) -> list[str]:
    """The channels come out of the longest axis."""
    shape, axis, axes = image(dice, shape)
    channels = dice.pick((1, 1, 1, 2, 3, 3, 8, 8, 16, 20, 32, 72))
    filters = dice.pick(
        (1, 1, 1, 2, 3, 8, 8, 16, 24, 72, 136) if channels > 1 else (1, 1, 1, 2, 40)
    )
    groups = dice.pick((1, 1, 2, 3) if channels * filters > 32 else (1, 3, 8, 12, 16))
    wanted, longest = groups * channels * bool(shape[axis]), max((0, *axes), key=shape.__getitem__)
    shorter = -(-shape[longest] * shape[axis] // max(wanted, groups * filters // 4, 1))
    shape = resized(shape, [longest, axis], [min(max(shorter, 1), shape[longest]), wanted])
    words, taps, outputs = _draw_slides(transposed, dice, [shape[a] for a in axes])
    weights = ((wanted, filters) if transposed else (groups * filters, wanted // groups)) + taps
    y = resized(shape, [*axes, axis], [*outputs, groups * filters])

    types = (dice.pick(FLOAT_NAMES),) * 2 if backward else operand_types(dice)
    types = (types[0], dice.pick(FLOAT_NAMES)) if backward and dice.chance(0.1) else types
    usual = f"{types[0]}:{'x'.join(map(str, shape))}:{'axb' if axis == 1 else 'abx'}"
    words.append(f"x={usual if dice.chance(0.4) else dice.array(shape, types[0])}")
    words.append(f"weights={dice.array(weights, types[1])} groups={groups} axis={axis}")
    words += [f"bias={dice.array((groups * filters,))}"] * dice.chance(0.5)
    if backward:
        data = dice.chance(0.8)
        words += [
            dice.pick(("params=True", "params=True", "params=False")) if data else "data=False"
        ]
        return words + dice.arrays(y, 0.4, "dy") + (dice.out(shape, types[0]) if data else [])
    chance = 0.05 if types[1] in FLOAT_NAMES else 0.4
    per_filter = (*((1, filters) if transposed else (groups * filters, 1)), *(1,) * len(taps))
    of_x, of_weights = (
        dice.pick((own, own, own, whole)) for own, whole in (((), shape), (per_filter, weights))
    )
    zero_point = types[0] if types[0] in BYTES and dice.chance(0.7) else "s32"
    words += dice.operands(of_x, chance, "src_scale") + dice.operands(
        of_weights, chance, "weights_scale"
    )
    words += [f"src_zero_point={dice.operand(of_x, zero_point)}"] * dice.chance(chance)
    words += [f"weights_zero_point={dice.operand(of_weights, 's8')}"] * dice.chance(chance)
    words += dice.operands(y, 0.1, "dst_scale", "dst_zero_point")
    return words + ["training=False"] * dice.chance(0.5) + dice.result(y)


# Each runs forward and backward.
_SAMPLES = (
    "x=bf16:2x16x9x7:nhwc weights=bf16:24x16x3x3:nhwc padding=1",
    "x=f16:2x10x11x9 weights=f16:14x5x3x2 bias=f16:14 groups=2 stride=2,3 "
    "padding=(2,0),1 dilation=2,1",
    "x=bf16:2x16x9x6:nhwc weights=bf16:16x1x3x3 bias=f32:16 groups=16 stride=2 padding=1",
    "x=f16:2x3x12x13 weights=f16:16x3x2x5 stride=2 padding=0,3",
    "x=f32:2x3x45 weights=f32:6x1x11 groups=3 padding=same",
)
_FORWARD_SAMPLES = (
    "x=f16:1x128x4x4:nhwc weights=f16:8x128x3x3:nhwc bias=f16:8 post_ops=relu training=False",
    "x=u8:2x5x6x5x20 weights=s8:12x20x2x3x2 axis=-1 padding=1 src_zero_point=131 "
    "src_scale=0.02 weights_scale=f32:12x1x1x1x1 dtype=s8 dst_scale=200 dst_zero_point=3",
    "x=s8:2x4x7x6:aBcd8b weights=s8:4x1x3x3 groups=4 padding=1 src_zero_point=s32:4x1x1",
)
_TRANSPOSED_SAMPLES = (
    "x=bf16:2x16x5x4:nhwc weights=bf16:16x8x4x3 stride=2 padding=1 output_padding=1,0",
    "x=f32:2x4x5x6 weights=f32:4x1x3x4 bias=f32:4 groups=4 stride=2,3 dilation=2,1",
)


def _records(name: str, samples: tuple[str, ...], of_forward: tuple[str, ...]) -> list[Record]:
    function, transposed = getattr(functions, f"{name}_forward"), name == "deconvolution"
    tall = (
        "x=bf16:{n}x16x10x10 weights=bf16:16x16x3x3 padding=1",
        "x=bf16:{n}x16x10x10:nhwc weights=bf16:16x16x3x3 padding=1",
        "x=bf16:{n}x16x10x10:nhwc weights=bf16:16x1x3x3 padding=1 groups=16",
    )
    forward = Record(
        function=function,
        expect=partial(_expect, getattr(reference, f"{name}_forward")),
        draw_arguments=partial(_draw, transposed, False),
        plain_call=lambda x: function(x, x[:1, :, :1].swapaxes(0, transposed)),
        tall_arguments=tall,
        sample_arguments=(*samples, *of_forward),
    )
    backward = Record(
        function=getattr(functions, f"{name}_backward"),
        expect=partial(_expect_backward, getattr(reference, f"{name}_backward")),
        draw_arguments=partial(_draw, transposed, True),
        tall_arguments=tall,
        sample_arguments=samples,
        forward=forward,
    )
    return [forward, backward]


RECORDS = (
    *_records("convolution", _SAMPLES, _FORWARD_SAMPLES),
    *_records("deconvolution", _TRANSPOSED_SAMPLES, ()),
)
