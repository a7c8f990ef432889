"""Times the first call of a convolution on each new image size, with the host's part."""

import time
from collections.abc import Iterator
from contextlib import nullcontext

import torch

from amd_backend.torch import enable
from tools.benchmark.results import Row

_CHANNELS, _SIDES = 256, (512, 576, 333, 96)


def first_calls() -> Iterator[Row]:
    """One layer of an image decoder. Its first size may include compiling, or loading a library."""
    layer = torch.nn.Conv2d(_CHANNELS, _CHANNELS, 3, padding=1).cuda().half().requires_grad_(False)
    for side in _SIDES:
        x = torch.randn(1, _CHANNELS, side, side, device="cuda", dtype=torch.half)
        row: Row = {"side": side}
        for name in ("vendor", "ours"):
            settings = torch.backends.cudnn.flags(name == "vendor", benchmark=True)
            with settings, enable(only="convolution") if name == "ours" else nullcontext():
                row[name], row[f"{name}_again"] = (_microseconds(layer, x) for _ in range(2))
        yield row


def _microseconds(layer: torch.nn.Module, x: torch.Tensor) -> int:
    torch.cuda.synchronize()
    start = time.perf_counter()
    layer(x)
    torch.cuda.synchronize()
    return round(1e6 * (time.perf_counter() - start))
