"""The host's time for a warm call, with no graph, on arrays too small to keep a GPU busy."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import amd_backend as ab
from amd_backend.checking.harness import harness
from amd_backend.checking.large_trial import LargeTrial
from amd_backend.checking.problem import Problem
from amd_backend.devices import Device
from amd_backend.devices.device_array import DeviceArray
from tools.benchmark.results import Row

BATCHES = 15
CALLS = 200  # few enough that their launches never fill the GPU's queue

_ROWS = "layer_norm_forward x=f32:8x256 scale=f32:256 shift=f32:256"
_IMAGES = (
    "batch_norm_forward x=f32:4x16x8x8:{} scale=f32:16 shift=f32:16 running_mean=f32:16 "
    "running_variance=f32:16"
)
_OPERANDS = ("x", "scale", "shift", "running_mean", "running_variance")

Calls = dict[str, Callable[[], object]]


def host_times(device: Device, with_torch: bool) -> list[Row]:
    """Microseconds a call: the median of batches in which the contenders take turns."""
    rows, first, last = (
        _arrays(line, device) for line in (_ROWS, _IMAGES.format("nchw"), _IMAGES.format("nhwc"))
    )
    contenders = {"ours": _our_calls(rows, first, last)}
    if with_torch or isinstance(rows[0], DeviceArray):
        from amd_backend.peers.pytorch import as_tensor

        tensors = [list(map(as_tensor, arrays)) for arrays in (rows, first, last)]
        if isinstance(rows[0], DeviceArray):  # which no user has
            contenders["ours"] = _our_calls(*tensors)
        else:
            contenders["tensors"] = _our_calls(*tensors)
        if with_torch:
            contenders["torch"] = dict(zip(contenders["ours"], _torch_calls(*tensors), strict=True))

    def batch(call: Callable[[], object]) -> float:
        harness(device).download(rows[0])  # waits for the GPU
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
        return (time.perf_counter() - start) / CALLS * 1e6

    results = []
    for name in contenders["ours"]:
        turns = [{who: batch(c[name]) for who, c in contenders.items()} for _ in range(BATCHES + 1)]
        medians = {who: statistics.median(turn[who] for turn in turns[1:]) for who in contenders}
        results.append({"call": name} | {who: round(us, 2) for who, us in medians.items()})
    return results


def _arrays(line: str, device: Device) -> list[Any]:
    memory = LargeTrial(Problem.parse(line), device).memory
    return [memory[name].array for name in _OPERANDS if name in memory]


def _our_calls(rows: list[Any], first: list[Any], last: list[Any]) -> Calls:
    (x, scale, shift), images = rows, first[0]
    return {
        "layer_norm": lambda: ab.layer_norm(x, scale, shift),
        "reorder": lambda: ab.reorder(images, "nhwc"),
        "batch_norm_forward, channels first": _our_batch_norm(*first),
        "batch_norm_forward, channels last": _our_batch_norm(*last),
    }


def _our_batch_norm(x: Any, scale: Any, shift: Any, mean: Any, variance: Any) -> Any:
    return lambda: ab.batch_norm_forward(
        x, scale, shift, running_mean=mean, running_variance=variance
    )


def _torch_calls(rows: list[Any], first: list[Any], last: list[Any]) -> list[Any]:
    """Our reorder is set against F.layer_norm too, as the yardstick of one light call."""
    from torch.nn import functional

    def layer_norm(x: Any, scale: Any, shift: Any) -> Any:
        width = (x.shape[-1],)
        return lambda: functional.layer_norm(x, width, scale, shift)

    def batch_norm(x: Any, scale: Any, shift: Any, mean: Any, variance: Any) -> Any:
        return lambda: functional.batch_norm(x, mean, variance, scale, shift, training=True)

    light = layer_norm(*rows)
    return [light, light, batch_norm(*first), batch_norm(*last)]
