"""The records of batch norm."""

from functools import partial

from amd_backend import reference
from amd_backend.checking.dice import Dice, Shape
from amd_backend.checking.outcome import Expectations, Outcome, finite
from amd_backend.checking.record import Record
from amd_backend.checking.records import norm
from amd_backend.primitives.batch_norm import functions
from amd_backend.primitives.batch_norm.ops import ACTIVATIONS, SMOOTH
from amd_backend.reference.batch_norm import before_activation, normalized_channels, per_channel
from amd_backend.reference.norm import Normalized, Values

_RUNNING = ("running_mean", "running_variance")
_FORWARD = ("x", "scale", "shift", "residual", "activation", *norm.OPTIONS)


def _forward_sizes(channels: Normalized, call: Outcome) -> dict[str, Values]:
    """The size of y is that of the activation's input, which no activation much magnifies."""
    scale = per_channel(channels, call.get("scale"), 1)
    sizes = norm.forward_sizes(channels, scale, per_channel(channels, call.get("shift"), 0))
    return sizes | {"y": sizes["y"] + abs(call.get("residual", 0))}


def _expect_forward(call: Outcome) -> Expectations:
    channels = normalized_channels(**call.pick("x", *norm.OPTIONS))
    sizes = _forward_sizes(channels, call)
    for name, old in call.pick(*_RUNNING).items():
        sizes[name] = abs(old) + sizes[name.removeprefix("running_")]
    values = reference.batch_norm_forward(**call.pick(*_FORWARD, "momentum", *_RUNNING))
    results = call.within(values, sizes, channels.count)
    return results | call.stored(results["y"])


def _expect_backward(call: Outcome) -> Expectations:
    channels = normalized_channels(**call.pick("x", *norm.OPTIONS))
    activation, dy = call.get("activation"), call["dy"]
    relu_result = call["y"] if activation and activation not in SMOOTH else None
    values = reference.batch_norm_backward(**call.pick("dy", *_FORWARD), relu_result=relu_result)

    # An error in the activation's input moves a smooth slope by up to half as much, and may take
    # hardswish's across the jumps at -3 and 3.
    if activation in SMOOTH:
        z = before_activation(channels, *map(call.get, ("scale", "shift", "residual")))
        z_size, error = _forward_sizes(channels, call)["y"], call.roundings(channels.count)
        jumps = (abs(abs(z) - 3) < z_size * error) & (activation == "hardswish")
        dy = dy * (1 + finite(z_size) / 2 + jumps / error)
    scale = per_channel(channels, call.get("scale"), 1)
    sizes = norm.backward_sizes(channels, dy, scale, channels.axes)
    return call.within(values, sizes | {"dresidual": abs(dy)}, channels.count)


def _draw(dice: Dice, shape: Shape) -> list[str]:
    axis = dice.pick(range(len(shape))) if dice.chance(0.3) else 1
    channels = (shape[axis],)
    return [
        f"axis={axis}",
        f"activation={dice.pick((None, 'relu', *ACTIVATIONS))}",
        *dice.arrays(channels, 0.7, "scale"),
        *dice.arrays(channels, 0.6, "shift"),
        *dice.arrays(shape, 0.25, "residual"),
        *(
            dice.arrays(channels, 0.25, "mean", "variance")
            or dice.arrays(channels, 0.4, *_RUNNING, written=True)
        ),
    ]


def _draw_forward(dice: Dice, shape: Shape) -> list[str]:
    return norm.draw_inference(dice, norm.draw_converting(_draw, dice, shape, ()), "running")


# Each runs forward and backward.
_SAMPLES = (
    "x=f32:8x16x14x14 scale=f32:16 shift=f32:16 running_mean=f32:16 running_variance=f32:16",
    "x=bf16:5x9x7x7 activation=relu scale=bf16:9",
    "x=f64:3x4x2x3x4 shift=f16:4 eps=0.001 activation=relu",
    "x=f16:4x2x160x160 scale=f32:2 shift=f32:2 activation=relu",
    "x=f32:3x3x30001 running_mean=bf16:3 running_variance=f64:3 momentum=0.5",
    "x=f16:6x64x13x13:nhwc scale=f32:64 shift=f32:64 running_mean=f32:64 running_variance=f32:64",
    "x=bf16:2x264x9x9:nhwc scale=f32:264 shift=f32:264 activation=relu",
    "x=f32:3000x3 activation=relu",
    "x=f64:4x5x6x12 axis=-1 scale=f64:12 shift=f64:12",
    "x=f32:4x6x8x8 mean=f32:6 variance=f32:6 scale=f32:6 shift=f32:6 activation=relu",
    "x=f16:4x24x5x5:nhwc mean=f16:24 variance=f64:24",
    "x=f32:5x8x4x8:512,1,128,16+1 scale=f32:8:2",
    "x=f16:4x8x6x6 residual=f32:4x8x6x6 activation=relu shift=f32:8",
    "x=bf16:3x32x5x5:nChw16c residual=bf16:3x32x5x5:nChw16c activation=relu",
    "x=f32:3x19x4x4:nChw8c scale=f32:19",
    "x=f16:3x2x6001 activation=relu scale=f32:2 residual=f16:3x2x6001",
    "x=f16:4x16x40x40:nhwc scale=f32:16 activation=relu",
    "x=f32:480x64x3x3 scale=f32:64 shift=f32:64 activation=relu",
    "x=f16:6x3x32x32:nhwc shift=f32:3",
    "x=bf16:4x16x40x40:nhwc scale=f32:16 shift=f32:16 activation=silu",
    "x=f32:4x8x6x6 scale=f32:8 residual=f32:4x8x6x6 activation=hardswish",
    "x=bf16:4x24x5x5:nhwc scale=f32:24 shift=f32:24 activation=relu6",
)
_TALL = ("x=f16:{n}x5x24x24 scale=f32:5", "x=bf16:{n}x24x5x5:nhwc shift=f32:24")

FORWARD = Record(
    function=functions.batch_norm_forward,
    expect=_expect_forward,
    sample_arguments=(
        *_SAMPLES,
        "x=f32:4x8x4x4 out=@x post_ops=sum/prelu(f32:8x1x1)",
        "x=s8:4x16x5x5:nhwc mean=f32:16 variance=f32:16 activation=relu post_ops=linear(0.5,-3) "
        "training=False",
        "x=u16:4x8x4x4 activation=relu dtype=f16",
        "x=f16:4x8x4x4 out=f16:4x8x4x4:nhwc out.mean=f32:8:2",
    ),
    draw_arguments=_draw_forward,
    tall_arguments=_TALL,
)
BACKWARD = Record(
    function=functions.batch_norm_backward,
    expect=_expect_backward,
    sample_arguments=(
        *_SAMPLES,
        "x=f32:4x8x4x4:nhwc scale=f32:8 dy=f32:4x8x4x4:nhwc out=@dy params=False",
        "x=f16:4x8x4x4 scale=f16:8 activation=relu dy=f32:4x8x4x4:nhwc",
    ),
    draw_arguments=partial(norm.draw_backward, _draw),
    tall_arguments=_TALL,
    forward=FORWARD,
)
RECORDS = (FORWARD, BACKWARD)
