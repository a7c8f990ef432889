"""The benchmark's problems in PyTorch eager, on the very arrays that we are timed on."""

from collections.abc import Callable, Mapping
from typing import Any

import cupy
import torch
from torch.nn import functional

from amd_backend.checking.problem import Problem
from amd_backend.core.layout import Layout

Tensors = Mapping[str, Any]
Work = Callable[[], object]


def as_tensor(array: Any) -> Any:
    """Shares a CuPy array's memory. It goes over as bytes, which works for every type."""
    layout = Layout.of(array)
    data = torch.from_dlpack(cupy.ndarray((layout.nbytes,), cupy.uint8, array.data))
    return data.view(getattr(torch, array.dtype.name)).as_strided(layout.shape, layout.strides)


def _layer_norm(t: Tensors, options: Mapping[str, Any]) -> Any:
    return functional.layer_norm(t["x"], t["x"].shape[-1:], t["scale"], t["shift"])


def _rms_norm(t: Tensors, options: Mapping[str, Any]) -> Any:
    return functional.rms_norm(t["x"], t["x"].shape[-1:], t["scale"], 1e-5)


def _batch_norm(t: Tensors, options: Mapping[str, Any]) -> Any:
    running = t.get("running_mean"), t.get("running_variance")
    y = functional.batch_norm(t["x"], *running, t["scale"], t["shift"], training=True)
    return y.relu_() if options.get("activation") else y


def _reorder(t: Tensors, options: Mapping[str, Any]) -> Any:
    x = (t["x"] / t["dst_scale"]).round_().clamp_(-128, 127) if "dst_scale" in t else t["x"]
    return t["y"].copy_(x)


_FORWARDS = {
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "batch_norm": _batch_norm,
    "reorder": _reorder,
}


def _work(problem: Problem, arrays: Mapping[str, Any]) -> Work:
    tensors = {name: as_tensor(array) for name, array in arrays.items()}
    forward = _FORWARDS[problem.primitive.removesuffix("_forward").removesuffix("_backward")]
    if not problem.primitive.endswith("_backward"):
        return lambda: forward(tensors, problem.arguments)
    if "dshift" in tensors:
        tensors["shift"] = torch.zeros_like(tensors["dshift"])
    leaves = [tensors[name].requires_grad_() for name in ("x", "scale", "shift") if name in tensors]
    y = forward(tensors, problem.arguments)
    return lambda: torch.autograd.grad(y, leaves, tensors["dy"], retain_graph=True)


def capture(problem: Problem, sets: list[dict[str, Any]], vendor: bool) -> Work:
    """The replay of a graph of the problem on each set. `vendor` allows cuDNN or MIOpen."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    # A backward pass runs on its forward's stream, so both must be on the one that is captured.
    with torch.backends.cudnn.flags(enabled=vendor), torch.cuda.stream(stream):
        works = [_work(problem, arrays) for arrays in sets]
        works[0]()
        with torch.cuda.graph(graph, stream=stream):
            results = [work() for work in works]  # kept, so that each has memory of its own

    def replay() -> object:
        graph.replay()
        return works, results

    return replay
