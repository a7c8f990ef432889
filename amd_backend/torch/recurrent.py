"""PyTorch's RNN, LSTM and GRU, with only their arithmetic replaced."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import Proxy
from torch.nn.utils.rnn import PackedSequence

from amd_backend.torch import recurrence
from amd_backend.torch.formats import FLOATS
from amd_backend.torch.launcher import DeclinedError, require
from amd_backend.torch.mixing import unmixed
from amd_backend.torch.serving import Served


class Recurrent(nn.RNNBase):
    """What the three share."""

    def forward(self, input: Any, hx: Any = None) -> Any:
        if isinstance(input, Proxy) and self is not input.tracer.root:
            path = input.tracer.path_of_module(self)
            return input.tracer.create_proxy("call_module", path, (input, hx), {})
        data = input.data if isinstance(input, PackedSequence) else input
        return _SERVED[self.mode](data, self, input, hx)

    def __prepare_scriptable__(self) -> nn.Module:
        """TorchScript knows the overloads of `forward` only under the classes that have them."""
        written = unmixed(type(self))
        if issubclass(written, Recurrent):
            if written.forward is not Recurrent.forward:
                return self
            written = next(kind for kind in (nn.RNN, nn.LSTM, nn.GRU) if isinstance(self, kind))
        stock = copy.copy(self)
        stock.__class__ = written
        return stock


class RNN(Recurrent, nn.RNN):
    pass


class LSTM(Recurrent, nn.LSTM):
    pass


class GRU(Recurrent, nn.GRU):
    pass


def _by_pytorch(data: Tensor, module: Recurrent, input: Any, hx: Any) -> Any:
    return super(Recurrent, module).forward(input, hx)


def _by_us(data: Tensor, module: Recurrent, input: Any, hx: Any) -> Any:
    """What is invalid is declined, so that the error is PyTorch's."""
    require(not module.proj_size, "it has a proj_size")
    require(data.is_cuda or data.is_cpu, f"it is on {data.device}")
    on_cudnn = data.is_cuda and torch.version.hip is None and torch._C._get_cudnn_enabled()
    require(not on_cudnn, "cuDNN is faster")
    is_lstm = module.mode == "LSTM"
    state = [] if hx is None else list(hx) if is_lstm and isinstance(hx, tuple | list) else [hx]
    require(hx is None or len(state) == 1 + is_lstm, "its state has another form")
    require(all(isinstance(part, Tensor) for part in state), "its state has another form")
    try:
        if isinstance(input, PackedSequence):
            y, state = _packed(module, input, state)
        elif data.dim() == 2:
            y, state = _layers(module, data[:, None], [part.unsqueeze(1) for part in state], False)
            y, state = y[:, 0], [part[:, 0] for part in state]
        else:
            y, state = _layers(module, data, state, module.batch_first)
    except DeclinedError as declined:  # with a cause, our error would replace PyTorch's
        raise DeclinedError(declined.args[0]) from None
    return y, tuple(state) if is_lstm else state[0]


def _packed(module: Recurrent, packed: PackedSequence, state: list[Tensor]) -> tuple[Any, Any]:
    """The sizes are on the CPU, so nothing waits for the GPU."""
    data, sizes, order, inverse = packed
    steps, batch = len(sizes), int(sizes[0])
    require(
        all(part.dim() == 3 and part.shape[1] == batch for part in state),
        "its state has another shape",
    )
    present = torch.arange(batch, device="cpu") < sizes[:, None]
    lines = present.flatten().nonzero()[:, 0].to(data.device, non_blocking=True)
    lengths = present.sum(0, dtype=torch.int32).to(data.device, non_blocking=True)
    x = data.new_zeros(steps * batch, *data.shape[1:]).index_copy(0, lines, data)
    if order is not None:
        state = [part.index_select(1, order) for part in state]
    y, state = _layers(module, x.unflatten(0, (steps, batch)), state, False, lengths)
    if inverse is not None:
        state = [part.index_select(1, inverse) for part in state]
    return PackedSequence(y.flatten(0, 1).index_select(0, lines), sizes, order, inverse), state


def _layers(
    module: Recurrent,
    x: Tensor,
    state: list[Tensor],
    batch_first: bool,
    lengths: Tensor | None = None,
) -> tuple[Tensor, list[Tensor]]:
    """All at once, unless dropout comes between them."""
    module._update_flat_weights()
    directions, tensors = 1 + module.bidirectional, [x, *state, *module._flat_weights]
    require(all(getattr(t, "dtype", None) in FLOATS for t in tensors), "a tensor is not of floats")
    # On the CPU, autocast leaves the results of PyTorch's GRU in f32.
    casts = torch.is_autocast_enabled(x.device.type) and not (x.is_cpu and module.mode == "GRU")
    if casts and x.dtype != torch.float64:
        tensors = [t.to(torch.get_autocast_dtype(x.device.type)) for t in tensors]
    require(len({t.dtype for t in tensors}) == 1, "its tensors' types differ")
    x, state, weights = tensors[0], tensors[1 : 1 + len(state)], tensors[1 + len(state) :]
    cell, direction = (
        module.mode.removeprefix("RNN_").lower(),
        ("left2right", "concat")[directions - 1],
    )
    options = recurrence.Options(cell, direction, bool(batch_first), 4 if module.bias else 2)
    if not (module.training and module.dropout and module.num_layers > 1):
        return recurrence.run(options, x, lengths, state, weights)

    rows, finals = module.num_layers * directions, []
    require(all(part.shape[:1] == (rows,) for part in state), "its state has another shape")
    for first in range(0, rows, directions):
        own = weights[first * options.tensors : (first + directions) * options.tensors]
        options = options._replace(steps_first=first + directions == rows)
        x = recurrence.dropout(x, module.dropout) if first else x
        x, final = recurrence.run(
            options, x, lengths, [s[first : first + directions] for s in state], own
        )
        finals.append(final)
    return x, [torch.cat(parts) for parts in zip(*finals, strict=True)]


_SERVED = {
    mode: Served(mode.lower(), _by_us, _by_pytorch, ["input"])
    for mode in ("RNN_TANH", "RNN_RELU", "LSTM", "GRU")
}
