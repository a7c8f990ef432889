"""Products in PyTorch: on the vendor's BLAS, or on its own kernel for int4."""

from typing import Any

import torch
from torch.nn import functional

from amd_backend.checking.large_trial import LargeTrial
from amd_backend.peers import Arrays, Work
from amd_backend.peers.formulas import Formula, Named
from amd_backend.peers.pytorch import TorchPeer, as_tensor

_INNER_K_TILES = 8


def matmul(t: Named, options: Named) -> Any:
    x, weights = t["x"], t["weights"]
    if "group" in options:
        return torch._weight_int4pack_mm(x, weights, options["group"][0], t["scales_and_zeros"])
    if x.dtype == torch.int8:
        return torch._int_mm(x, weights)
    y = functional.linear(x, weights.mT, t["bias"]) if "bias" in t else x @ weights
    return functional.gelu(y, approximate="tanh") if "post_ops" in options else y


class _ProductPeer(TorchPeer):
    def _work(self, formula: Formula, trial: LargeTrial, arrays: Arrays) -> Work:
        """PyTorch's int4 weights are (code - 8) * scale + zero, in a packing of its own."""
        options = trial.problem.arguments
        if "group" not in options:
            return super()._work(formula, trial, arrays)
        x, scale, zero = (
            as_tensor(arrays[n]) for n in ("x", "weights_scale", "weights_zero_point")
        )
        pairs = as_tensor(arrays["weights"].data).view(scale.shape[1], -1)
        tensors = {
            "x": x,
            "weights": torch._convert_weight_to_int4pack(pairs << 4 | pairs >> 4, _INNER_K_TILES),
            "scales_and_zeros": torch.stack([scale, (8 - zero) * scale], -1),
        }
        return lambda: formula(tensors, options)


PEER = _ProductPeer({"matmul": matmul})
