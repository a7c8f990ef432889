"""Series of problems in which one size varies, to find where our speed falls off a cliff."""

import math
from collections.abc import Iterable

from amd_backend.checking.problem import Problem
from amd_backend.core.dtypes import as_dtype
from tools.benchmark import Series
from tools.benchmark.results import TENFOLD

X_BYTES = 40_000_000  # so a forward pass moves 80 MB, and a backward pass 120 MB

_WIDTHS = sorted(
    [
        *(2**k for k in (*range(3, 17), 18, 20)),
        *(2**k + 8 for k in (6, 8, 10, 12, 13, 14, 15, 16)),
        *(3 * 2**k for k in (3, 5, 7, 9, 11, 12, 13, 14, 16)),
        *(33, 255, 1025, 4099, 16385, 50257),
        *(2 * odd for odd in (25, 513, 4097)),
        *(4 * odd for odd in (25, 257, 3073)),
    ]
)
_F32_WIDTHS = (8, 100, 1024, 4099, 8192, 16384, 32768, 2**20)
_NORM_CHANNELS = (1, 3, 8, 17, 24, 64, 100, 132, 160, 256, 1000, 2048, 4096)
_NORM_SIDES = (1, 3, 7, 13, 14, 17, 28, 35, 55)
_CHANNELS = (3, 8, 17, 24, 64, 100, 256, 1000)
_SIDES = (3, 7, 13, 14, 28, 55)
_WINDOWS = {
    "pool_forward": "op=max kernel=3 stride=1 padding=1 training=False",
    "lrn_forward": "size=5 training=False",
}

Shape = tuple[int, ...]


def sweep_problems() -> Series:
    """The problems of each series, by its name."""
    return _by_width() | _by_image() | _by_amount()


def _by_width() -> Series:
    series: Series = {}
    for primitive in ("layer_norm_forward", "layer_norm_backward", "softmax"):
        for dtype, widths in (("bf16", _WIDTHS), ("f32", _F32_WIDTHS)):
            series[f"{primitive} {dtype} by width"] = [
                _problem(primitive, dtype, (width,)) for width in widths
            ]
    for axis in (0, 1):  # with twice the x, since it is all that a reduction moves
        series[f"reduce f32 over axis {axis} by width"] = [
            _problem("reduce", "f32", (width,), "ab", f"op=sum axis={axis}", times=2)
            for width in _F32_WIDTHS
        ]
    return series


def _by_image() -> Series:
    series: Series = {}
    norm_images, images = _images(_NORM_CHANNELS, _NORM_SIDES), _images(_CHANNELS, _SIDES)
    group_images = _images((32, 96, 320, 1280), _SIDES)
    for tag, other in (("nchw", "nhwc"), ("nhwc", "nchw")):
        for way in ("forward", "backward"):
            series |= _series(f"batch_norm_{way}", "f16", norm_images, tag)
            series |= _series(f"group_norm_{way}", "f16", group_images, tag, "groups=32")
        for dtype in ("f16", "f32", "u8"):
            series |= _series("reorder", dtype, images, tag, f"layout={other}")
        for primitive, options in _WINDOWS.items():
            series |= _series(primitive, "f16", images, tag, options)
    return series


def _by_amount() -> Series:
    series: Series = {}
    image = (64, 56, 56)
    for way in ("forward", "backward"):
        for norm in ("layer_norm", "rms_norm"):
            series |= _pair(f"{norm}_{way}", "bf16", (4096,), "ab")
        for tag in ("nchw", "nhwc"):
            series |= _pair(f"batch_norm_{way}", "f16", image, tag)
            series |= _pair(f"group_norm_{way}", "f16", image, tag, "groups=32")
    series |= _pair("softmax", "bf16", (4096,), "ab")
    others = {"reorder": "layout=nhwc", "eltwise": "op=gelu_erf", "shuffle": "groups=4"}
    for primitive, options in (others | _WINDOWS).items():
        series |= _pair(primitive, "f16", image, "nchw", options)
    return series


def _series(
    primitive: str, dtype: str, images: dict[str, list[Shape]], tag: str, options: str = ""
) -> Series:
    return {
        f"{primitive} {dtype} {tag} by {by}": [
            _problem(primitive, dtype, shape, tag, options) for shape in shapes
        ]
        for by, shapes in images.items()
    }


def _images(channels: Iterable[int], sides: Iterable[int]) -> dict[str, list[Shape]]:
    return {
        "channels": [(count, 28, 28) for count in channels],
        "image size": [(256, side, side) for side in sides],
    }


def _pair(primitive: str, dtype: str, inner: Shape, tag: str, options: str = "") -> Series:
    pair = [_problem(primitive, dtype, inner, tag, options, times) for times in (1, 10)]
    return {f"{primitive} {dtype} {tag} {TENFOLD}": pair}


def _problem(
    primitive: str, dtype: str, inner: Shape, tag: str = "ab", options: str = "", times: int = 1
) -> Problem:
    """x has as many rows or images of shape `inner` as come nearest to X_BYTES, times `times`."""
    count = times * round(X_BYTES / as_dtype(dtype).itemsize / math.prod(inner))
    shape = "x".join(map(str, (count, *inner)))
    parameters = {
        "layer": f"scale={dtype}:{inner[0]} shift={dtype}:{inner[0]}",
        "rms": f"scale={dtype}:{inner[0]}",
        "batch": f"scale=f32:{inner[0]} shift=f32:{inner[0]}",
        "group": f"scale={dtype}:{inner[0]} shift={dtype}:{inner[0]}",
    }.get(primitive.partition("_")[0], "")
    x = f"{dtype}:{shape}" if tag in ("ab", "nchw") else f"{dtype}:{shape}:{tag}"
    return Problem.parse(f"{primitive} x={x} {parameters} {options}")
