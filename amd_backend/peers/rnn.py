"""RNNs as PyTorch's modules."""

from collections.abc import Callable
from typing import Any

import torch

from amd_backend.checking.trial import Trial, WrongResultError
from amd_backend.peers.pytorch import as_tensor

_MODULES = {"lstm": torch.nn.LSTM, "gru": torch.nn.GRU, "tanh": torch.nn.RNN}
_TOLERANCE = 0.02


def capture(trial: Trial, vendor: bool) -> Callable[[], Any]:
    """The replay of a graph of all of the trial's passes, whose result agrees with ours."""
    arrays = {port: own.array for memory in trial.memories for port, own in memory.items()}
    training, module = "dy" in arrays, _module(trial, arrays)
    x = as_tensor(arrays["x"]).requires_grad_(training)
    dy = as_tensor(arrays["dy"]) if training else None

    def work() -> Any:
        y, _ = module(x)
        return torch.autograd.grad(y, [x, *module.parameters()], dy)[0] if training else y

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    settings = torch.backends.cudnn.flags(vendor, benchmark=True, allow_tf32=False)
    with settings, torch.set_grad_enabled(training), torch.cuda.stream(stream):
        module.train(training)
        work()
        with torch.cuda.graph(graph, stream=stream):
            result = work()
    graph.replay()
    ours = as_tensor(arrays["dx" if training else "y"])
    if not (result - ours).abs().max() <= _TOLERANCE * ours.abs().max():
        raise WrongResultError("PyTorch's result differs from ours")
    return lambda: (graph.replay(), module, x)


def _module(trial: Trial, arrays: dict[str, Any]) -> Any:
    network = trial.executor.op.network  # type: ignore[attr-defined]
    sizes = arrays["x"].shape[-1], network.hidden, network.layers
    like = {"device": "cuda", "dtype": getattr(torch, network.element.numpy.name)}
    module = _MODULES[network.cell](*sizes, bidirectional=network.directions == 2, **like)
    with torch.no_grad():
        for index, own in enumerate(module.all_weights):
            for n, parameter in enumerate(own):
                parameter.copy_(as_tensor(arrays[f"weights[{index}][{n}]"]))
    return module
