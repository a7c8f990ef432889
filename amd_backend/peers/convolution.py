"""Convolutions in PyTorch, with and without the vendor's library."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from amd_backend.peers.formulas import Named
from amd_backend.peers.pytorch import TorchPeer

_OPTIONS = ("stride", "padding", "dilation", "groups")


def _convolve(prefix: str, t: Named, options: Named) -> Any:
    function = getattr(functional, f"{prefix}{t['x'].dim() - 2}d")
    given = {name: options[name] for name in _OPTIONS if name in options}
    return function(t["x"], t["weights"], t.get("bias"), **given)


class _ConvolutionPeer(TorchPeer):
    @contextmanager
    def _settings(self) -> Iterator[None]:
        searching = torch.backends.cudnn.flags(self.vendor, benchmark=True, allow_tf32=False)
        with super()._settings(), searching:
            yield


FORMULAS = {
    "convolution": partial(_convolve, "conv"),
    "deconvolution": partial(_convolve, "conv_transpose"),
}
PEERS = {"vendor": _ConvolutionPeer(FORMULAS, vendor=True), "torch": _ConvolutionPeer(FORMULAS)}
