"""Each primitive's forward pass, as a user of PyTorch or Liger would write it.

A formula takes the problem's arrays as tensors, and its other arguments with the `dtype` and memory
`order` of the main result. It returns that result, or a tuple that starts with it. Backward passes
come from autograd.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.nn import functional

Named = Mapping[str, Any]
Formula = Callable[[Named, Named], Any]

_EPS = 1e-5


def layer_norm(t: Named, options: Named) -> Any:
    return functional.layer_norm(t["x"], t["x"].shape[-1:], t["scale"], t["shift"], _EPS)


def rms_norm(t: Named, options: Named) -> Any:
    x = t["x"] + t["residual"] if "residual" in t else t["x"]
    y = functional.rms_norm(x, x.shape[-1:], t["scale"], _EPS)
    if options.get("dst_scale") != "dynamic":
        return (y, x) if "residual" in t else y
    dst_scale = y.abs().amax(-1, keepdim=True).float() / torch.finfo(options["dtype"]).max
    return (y / dst_scale).to(options["dtype"]), dst_scale, x


def batch_norm(t: Named, options: Named) -> Any:
    given = "variance" in t
    mean = t["mean"] if given else t.get("running_mean")
    variance = t["variance"] if given else t.get("running_variance")
    y = functional.batch_norm(t["x"], mean, variance, t["scale"], t["shift"], not given, eps=_EPS)
    return y.relu_() if options.get("activation") else y


def reorder(t: Named, options: Named) -> Any:
    """A new tensor with its axes in memory order: torch.compile need not update one in place."""
    x = (t["x"] / t["dst_scale"]).round_().clamp_(-128, 127) if "dst_scale" in t else t["x"]
    x = x.permute(options["order"])
    return x.to(options["dtype"], copy=True, memory_format=torch.contiguous_format)


def liger_layer_norm(t: Named, options: Named) -> Any:
    from liger_kernel.ops.layer_norm import LigerLayerNormFunction

    return LigerLayerNormFunction.apply(t["x"], t["scale"], t["shift"], _EPS)


def liger_rms_norm(t: Named, options: Named) -> Any:
    from liger_kernel.ops.rms_norm import LigerRMSNormFunction

    offset, casting, in_place = 0.0, "llama", False  # in place, backward would overwrite dy
    return LigerRMSNormFunction.apply(t["x"], t["scale"], _EPS, offset, casting, in_place, None)


TORCH: dict[str, Formula] = {f.__name__: f for f in (layer_norm, rms_norm, batch_norm, reorder)}
VENDOR: dict[str, Formula] = {"batch_norm": batch_norm}
LIGER: dict[str, Formula] = {"layer_norm": liger_layer_norm, "rms_norm": liger_rms_norm}
