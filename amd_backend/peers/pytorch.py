"""TorchPeer: runs a problem in PyTorch, on the very arrays that we are timed on."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from amd_backend.checking.large_trial import LargeTrial
from amd_backend.checking.problem import ArraySpec, Problem
from amd_backend.checking.records import record_of
from amd_backend.core.layout import Layout
from amd_backend.devices import GpuDevice
from amd_backend.devices.device_array import DeviceArray
from amd_backend.peers import Arrays, Work, compare
from amd_backend.peers.formulas import Formula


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
        return self.formulas[_operation(problem)]


def check(trial: LargeTrial, result: Any) -> None:
    """Raises unless what a peer returned agrees with the trial's main result."""
    ours = as_tensor(trial.results[trial.main_port])
    if trial.problem.primitive == "reorder":
        ours = ours.permute(trial.memory["y"].layout.format.order)
    compare(trial, (result[0] if isinstance(result, tuple) else result).float(), ours.float())


def _operation(problem: Problem) -> str:
    record = record_of(problem)
    return (record.forward or record).name.removesuffix("_forward")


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
