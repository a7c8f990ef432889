"""Series of problems in which one size varies, to find where our speed falls off a cliff."""

import math
from collections.abc import Iterable

from amd_backend.checking.problem import Problem
from amd_backend.core.dtypes import as_dtype
from benchmark import Groups
from benchmark.results import TENFOLD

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
_REORDER_CHANNELS = (3, 8, 17, 24, 64, 100, 256, 1000)
_REORDER_SIDES = (3, 7, 13, 14, 28, 55)

Shape = tuple[int, ...]


def sweep_problems() -> Groups:
    """The problems of each series, by its name."""
    series: Groups = {}
    for primitive in ("layer_norm_forward", "layer_norm_backward"):
        for dtype, widths in (("bf16", _WIDTHS), ("f32", _F32_WIDTHS)):
            series[f"{primitive} {dtype} by width"] = [
                _problem(primitive, dtype, (width,)) for width in widths
            ]
    for primitive in ("batch_norm_forward", "batch_norm_backward"):
        for tag in ("nchw", "nhwc"):
            for by, shapes in _images(_NORM_CHANNELS, _NORM_SIDES).items():
                series[f"{primitive} f16 {tag} by {by}"] = [
                    _problem(primitive, "f16", shape, tag) for shape in shapes
                ]
    for dtype in ("f16", "f32", "u8"):
        for tag, other in (("nchw", "nhwc"), ("nhwc", "nchw")):
            for by, shapes in _images(_REORDER_CHANNELS, _REORDER_SIDES).items():
                series[f"reorder {dtype} {tag} to {other} by {by}"] = [
                    _problem("reorder", dtype, shape, tag, f"layout={other}") for shape in shapes
                ]
    for way in ("forward", "backward"):
        for norm in ("layer_norm", "rms_norm"):
            series |= _pair(f"{norm}_{way}", "bf16", (4096,), "ab")
        for tag in ("nchw", "nhwc"):
            series |= _pair(f"batch_norm_{way}", "f16", (64, 56, 56), tag)
    return series | _pair("reorder", "f16", (64, 56, 56), "nchw", "layout=nhwc")


def _images(channels: Iterable[int], sides: Iterable[int]) -> dict[str, list[Shape]]:
    return {
        "channels": [(count, 28, 28) for count in channels],
        "image size": [(256, side, side) for side in sides],
    }


def _pair(primitive: str, dtype: str, inner: Shape, tag: str, options: str = "") -> Groups:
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
    }.get(primitive.partition("_")[0], "")
    x = f"{dtype}:{shape}" if tag in ("ab", "nchw") else f"{dtype}:{shape}:{tag}"
    return Problem.parse(f"{primitive} x={x} {parameters} {options}")
