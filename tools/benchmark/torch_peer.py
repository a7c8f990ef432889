"""The peers that run on PyTorch, on the very arrays that we are timed on."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from amd_backend.checking.problem import ArraySpec, Problem
from amd_backend.checking.records import record_of
from amd_backend.core.layout import Layout
from amd_backend.devices import GpuDevice
from amd_backend.devices.device_array import DeviceArray
from tools.benchmark import formulas
from tools.benchmark.formulas import Formula
from tools.benchmark.large_trial import LargeTrial
from tools.benchmark.peers import Arrays, Work, compare

# Triton's own default. If it is unset, Inductor's first kernel moves Liger's cache elsewhere.
os.environ.setdefault("TRITON_CACHE_DIR", str(Path.home() / ".triton" / "cache"))

# After a fault, the process has no GPU for the remaining cases.
_FAULTS_WHEN_COMPILED = re.compile(r"lrn_forward x=\S+:axb ")


def as_tensor(array: Any) -> Any:
    """Shares a dense array's memory. It goes over as bytes, which works for every type."""
    layout = Layout.of(array)
    if isinstance(array, np.ndarray):
        data = array.ravel("K").view(np.uint8)
    elif isinstance(array, DeviceArray):
        data = array.owner[array.address - array.owner.data_ptr() :][: layout.nbytes]
    else:
        data = type(array)((layout.nbytes,), np.uint8, array.data)
    elements = torch.from_dlpack(data).view(getattr(torch, array.dtype.name))
    return elements.as_strided(layout.shape, layout.strides).detach()


@dataclass(frozen=True)
class TorchPeer:
    formulas: Mapping[str, Formula]
    vendor: bool = False
    """Whether PyTorch may call cuDNN or MIOpen."""
    compiled: bool = False
    lacks: tuple[str, ...] = ()
    """The arguments that it has no counterpart of."""

    def takes(self, problem: Problem) -> bool:
        return _operation(problem) in self.formulas and not problem.arguments.keys() & self.lacks

    def run(self, trial: LargeTrial, arrays: Arrays) -> Any:
        torch.cuda.empty_cache()
        with self._settings():
            return self._work(self._formula(trial.problem), trial, arrays)()

    def capture(self, trial: LargeTrial, sets: list[dict[str, Any]], gpu: GpuDevice) -> Work:
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        # A backward pass runs on its forward's stream, so both must be on the one that is captured.
        with self._settings(), torch.cuda.stream(stream):
            formula = self._formula(trial.problem)
            works = [self._work(formula, trial, arrays) for arrays in sets]
            for work in works:  # whatever compiles, tunes or refuses must do so outside the capture
                work()
            with torch.cuda.graph(graph, stream=stream):
                results = [work() for work in works]  # kept, so that each has memory of its own
        torch.cuda.synchronize()
        graph.replay()
        check(trial, results[0])

        def replay() -> object:
            graph.replay()
            return works, results

        return replay

    def _work(self, formula: Formula, trial: LargeTrial, arrays: Arrays) -> Work:
        return _work(formula, trial, arrays)

    @contextmanager
    def _settings(self) -> Iterator[None]:
        before, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, self.vendor
        try:
            # Backward passes stay on this thread: the compiler's settings may not reach others.
            with torch.autograd.set_multithreading_enabled(False):
                yield
        finally:
            torch.backends.cudnn.enabled = before

    def _formula(self, problem: Problem) -> Formula:
        formula = self.formulas[_operation(problem)]
        if self.compiled and _FAULTS_WHEN_COMPILED.match(problem.line):
            raise RuntimeError("not run: PyTorch 2.11's kernel reads out of bounds")
        return _compile(formula) if self.compiled else formula


def check(trial: LargeTrial, result: Any) -> None:
    """Raises unless what a peer returned agrees with the trial's main result."""
    ours = as_tensor(trial.results[trial.main_port])
    if trial.problem.primitive == "reorder":
        ours = ours.permute(trial.memory["y"].layout.format.order)
    compare(trial, (result[0] if isinstance(result, tuple) else result).float(), ours.float())


def _operation(problem: Problem) -> str:
    record = record_of(problem)
    return (record.forward or record).name.removesuffix("_forward")


def _compile(formula: Formula) -> Formula:
    from torch._functorch import config as autograd
    from torch._inductor import config as inductor

    autograd.donated_buffer = False  # or a backward pass could run only once
    inductor.autotune_local_cache = False  # a choice made on a busy GPU must not be kept
    inductor.compile_threads = 1  # no pool of processes, to compete with the timing for the CPU
    torch.compiler.reset()  # so that no case counts as a recompilation of another
    compiled: Formula = torch.compile(formula, dynamic=False, fullgraph=True)
    return compiled


def _work(formula: Formula, trial: LargeTrial, arrays: Arrays) -> Work:
    arguments, result = trial.problem.arguments, trial.memory[trial.main_port].layout
    arrays = {**{port: memory.array for port, memory in trial.memories[0].items()}, **arrays}
    given = [name for name, value in arguments.items() if isinstance(value, ArraySpec)]
    tensors = {n: as_tensor(arrays[n]) for n in arrays if n in given or n.startswith("arrays[")}
    options = {name: value for name, value in arguments.items() if name not in tensors}
    options |= {"dtype": getattr(torch, result.element.numpy.name), "order": result.format.order}
    if record_of(trial.problem).forward is None:
        return lambda: formula(tensors, options)
    names = ("x", "scale", "shift", "weights", "bias")
    leaves = [tensors[name].requires_grad_() for name in names if name in tensors]
    y, dy = formula(tensors, options), as_tensor(arrays["dy"])
    return lambda: torch.autograd.grad(y, leaves, dy, retain_graph=True)


PEERS = {
    "torch": TorchPeer(formulas.TORCH),
    "vendor": TorchPeer(formulas.VENDOR, vendor=True),
    "compile": TorchPeer(formulas.TORCH, vendor=True, compiled=True),
    "liger": TorchPeer(formulas.LIGER, lacks=("residual", "dst_scale")),
}
