"""The benchmark's peers that run on PyTorch."""

import os
import re
from pathlib import Path
from typing import Any

import torch

from amd_backend.checking.problem import Problem
from amd_backend.peers import formulas
from amd_backend.peers.formulas import EPS, Formula, Named
from amd_backend.peers.pytorch import TorchPeer

# Triton's own default. If it is unset, Inductor's first kernel moves Liger's cache elsewhere.
os.environ.setdefault("TRITON_CACHE_DIR", str(Path.home() / ".triton" / "cache"))

# After a fault, the process has no GPU for the remaining cases.
_FAULTS_WHEN_COMPILED = re.compile(r"lrn_forward x=\S+:axb ")


class _CompiledPeer(TorchPeer):
    def _formula(self, problem: Problem) -> Formula:
        if _FAULTS_WHEN_COMPILED.match(problem.line):
            raise RuntimeError("not run: PyTorch 2.11's kernel reads out of bounds")
        return _compile(super()._formula(problem))


def _compile(formula: Formula) -> Formula:
    from torch._functorch import config as autograd
    from torch._inductor import config as inductor

    autograd.donated_buffer = False  # or a backward pass could run only once
    inductor.autotune_local_cache = False  # a choice made on a busy GPU must not be kept
    inductor.compile_threads = 1  # no pool of processes, to compete with the timing for the CPU
    torch.compiler.reset()  # so that no case counts as a recompilation of another
    compiled: Formula = torch.compile(formula, dynamic=False, fullgraph=True)
    return compiled


def liger_layer_norm(t: Named, options: Named) -> Any:
    from liger_kernel.ops.layer_norm import LigerLayerNormFunction

    return LigerLayerNormFunction.apply(t["x"], t["scale"], t["shift"], EPS)


def liger_rms_norm(t: Named, options: Named) -> Any:
    from liger_kernel.ops.rms_norm import LigerRMSNormFunction

    offset, casting, in_place = 0.0, "llama", False  # in place, backward would overwrite dy
    return LigerRMSNormFunction.apply(t["x"], t["scale"], EPS, offset, casting, in_place, None)


_LIGER = {"layer_norm": liger_layer_norm, "rms_norm": liger_rms_norm}
PEERS = {
    "torch": TorchPeer(formulas.TORCH),
    "vendor": TorchPeer({"batch_norm": formulas.batch_norm}, vendor=True),
    "compile": _CompiledPeer(formulas.TORCH, vendor=True),
    "liger": TorchPeer(_LIGER, lacks=("residual", "dst_scale")),
}
