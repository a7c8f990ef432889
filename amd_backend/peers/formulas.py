"""Each primitive's forward pass, as a user of PyTorch would write it.

A formula takes the problem's arrays as tensors, and its other arguments with the `dtype` and memory
`order` of the main result. It returns that result, or a tuple that starts with it. A backward pass
that takes `saved` comes from autograd. Any other has the operator that autograd would call.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.nn import functional

Named = Mapping[str, Any]
Formula = Callable[[Named, Named], Any]

EPS = 1e-5
_aten: Any = torch.ops.aten
_OPERATORS = {"gelu_erf": "gelu", "swish": "silu"}


def layer_norm(t: Named, options: Named) -> Any:
    return functional.layer_norm(t["x"], t["x"].shape[-1:], t["scale"], t["shift"], EPS)


def rms_norm(t: Named, options: Named) -> Any:
    x = t["x"] + t["residual"] if "residual" in t else t["x"]
    y = functional.rms_norm(x, x.shape[-1:], t["scale"], EPS)
    if options.get("dst_scale") != "dynamic":
        return (y, x) if "residual" in t else y
    dst_scale = y.abs().amax(-1, keepdim=True).float() / torch.finfo(options["dtype"]).max
    return (y / dst_scale).to(options["dtype"]), dst_scale, x


def batch_norm(t: Named, options: Named) -> Any:
    given = "variance" in t
    mean = t["mean"] if given else t.get("running_mean")
    variance = t["variance"] if given else t.get("running_variance")
    y = functional.batch_norm(t["x"], mean, variance, t["scale"], t["shift"], not given, eps=EPS)
    return y.relu_() if options.get("activation") else y


def reorder(t: Named, options: Named) -> Any:
    """A new tensor with its axes in memory order: torch.compile need not update one in place."""
    x = (t["x"] / t["dst_scale"]).round_().clamp_(-128, 127) if "dst_scale" in t else t["x"]
    x = x.permute(options["order"])
    return x.to(options["dtype"], copy=True, memory_format=torch.contiguous_format)


def group_norm(t: Named, options: Named) -> Any:
    y = functional.group_norm(t["x"], options["groups"], t["scale"], t["shift"], EPS)
    return getattr(functional, options["activation"])(y) if "activation" in options else y


def softmax(t: Named, options: Named) -> Any:
    function = torch.log_softmax if options.get("log") else torch.softmax
    return function(t["x"], options.get("axis", -1))


def softmax_backward(t: Named, options: Named) -> Any:
    return _aten._softmax_backward_data(t["dy"], t["y"], options.get("axis", -1), t["y"].dtype)


def eltwise(t: Named, options: Named) -> Any:
    return getattr(_aten, _OPERATORS[options["op"]])(t["x"])


def eltwise_backward(t: Named, options: Named) -> Any:
    return getattr(_aten, f"{_OPERATORS[options['op']]}_backward")(t["dy"], t["x"])


def binary(t: Named, options: Named) -> Any:
    return getattr(torch, options["op"])(t["a"], t["b"])


def select(t: Named, options: Named) -> Any:
    return torch.where(t["condition"], t["a"], t["b"])


def prelu(t: Named, options: Named) -> Any:
    return functional.prelu(t["x"], t["slope"])


def prelu_backward(t: Named, options: Named) -> Any:
    dx, terms = _aten._prelu_kernel_backward(t["dy"], t["x"], t["slope"].view(-1, 1, 1))
    return dx, terms.sum((0, 2, 3))


def weighted_sum(t: Named, options: Named) -> Any:
    first, *others = options["weights"]
    y = t["arrays[0]"] if first == 1 else first * t["arrays[0]"]
    for index, weight in enumerate(others, start=1):
        y = y.add(t[f"arrays[{index}]"], alpha=weight)
    return y


def reduce(t: Named, options: Named) -> Any:
    own = {"max": torch.amax, "norm_lp_sum": torch.linalg.vector_norm}.get(options["op"])
    return (own or getattr(torch, options["op"]))(t["x"], dim=options.get("axis", ()))


def shuffle(t: Named, options: Named) -> Any:
    return functional.channel_shuffle(t["x"], options["groups"])


def shuffle_backward(t: Named, options: Named) -> Any:
    return functional.channel_shuffle(t["dy"], t["dy"].shape[1] // options["groups"])


def pool(t: Named, options: Named) -> Any:
    window = t["x"], options["kernel"], options.get("stride"), options.get("padding", 0)
    if options["op"] == "max":
        return functional.max_pool2d(*window)
    return functional.avg_pool2d(*window, count_include_pad=options["op"] == "avg_include_padding")


def resample(t: Named, options: Named) -> Any:
    mode = {"linear": "bilinear", "nearest": "nearest-exact"}[options["mode"]]
    return functional.interpolate(t["x"], options["size"], mode=mode)


def resample_backward(t: Named, options: Named) -> Any:
    outputs, shape = t["dy"].shape[2:], (*t["dy"].shape[:2], options["size"], options["size"])
    return _aten.upsample_bilinear2d_backward(t["dy"], outputs, shape, False)


def lrn(t: Named, options: Named) -> Any:
    return functional.local_response_norm(t["x"], options["size"])


TORCH: dict[str, Formula] = {
    formula.__name__: formula
    for family in (
        (layer_norm, rms_norm, batch_norm, group_norm, softmax, softmax_backward, reduce),
        (reorder, shuffle, shuffle_backward, binary, select, weighted_sum),
        (eltwise, eltwise_backward, prelu, prelu_backward),
        (pool, resample, resample_backward, lrn),
    )
    for formula in family
}
