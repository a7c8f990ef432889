"""An RNN's kernels on tensors, and the dropout between its layers, with their backward passes."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from amd_backend import post
from amd_backend.core.layout import Layout
from amd_backend.core.libraries import pytorch
from amd_backend.core.nesting import flattened, nested
from amd_backend.primitives.reorder import reorder
from amd_backend.primitives.rnn.ops import RnnBackwardOp, RnnOp
from amd_backend.torch.launcher import (
    UNNAMED,
    DeclinedError,
    Launcher,
    Recipe,
    hidden_from_dynamo,
    layout_of,
    require,
)
from amd_backend.torch.serving import hindrance
from amd_backend.torch.tally import tally_of


class Options(NamedTuple):
    cell: str
    direction: str
    batch_first: bool
    tensors: int
    """Of each layer and direction: two weights, and perhaps two biases."""
    steps_first: bool = True
    """Whether y lies so in memory even if `batch_first`, as PyTorch's does."""


def run(
    options: Options,
    x: Tensor,
    lengths: Tensor | None,
    state: Sequence[Tensor],
    weights: Sequence[Tensor],
) -> tuple[Tensor, list[Tensor]]:
    """y and the parts of the final state."""
    training = torch.is_grad_enabled() and any(t.requires_grad for t in (x, *state, *weights))
    if training:  # the state is saved, and callers overwrite theirs with the final one
        state = [part.clone() for part in state]
    tensors = x, lengths, *(*state, None, None)[:2], *weights
    y, *final = (
        AmdBackendRnn.apply(options, *tensors)
        if training
        else _forward(options, False, *tensors)[1]
    )
    return y, final


def _state(name: str, cell: str, h: Tensor | None, c: Tensor | None) -> dict[str, Any]:
    return {} if h is None and c is None else flattened({name: (h, c) if cell == "lstm" else h})


def _plan_forward(
    options: Options, training: bool, x: Tensor, lengths: Any, h: Any, c: Any, *weights: Tensor
) -> Recipe:
    cell, direction, batch_first, count, steps_first = options
    inputs = {"x": x, "lengths": lengths, **_state("state", cell, h, c)}
    inputs |= {f"weights[{n // count}][{n % count}]": own for n, own in enumerate(weights)}
    layouts = nested({port: layout_of(tensor) for port, tensor in inputs.items()})
    op = RnnOp(
        **layouts, cell=cell, direction=direction, batch_first=batch_first, training=training
    )
    if batch_first and steps_first:
        y = op.ports.layouts["y"]
        op = replace(op, out=Layout(y.shape, y.element, "bac"))
    return Recipe(op, inputs, {port: op.ports.layouts[port] for port in op.ports.produced}, op)


def _plan_backward(
    forward: RnnOp,
    params: bool,
    dy: Tensor,
    dh: Any,
    dc: Any,
    workspace: Tensor,
    x: Tensor,
    lengths: Any,
    *weights: Tensor,
) -> Recipe:
    """Its results are those of x, h, c and the weights."""
    names = [port for port in forward.ports.layouts if port.startswith("weights")]
    given = _state("dstate", forward.cell, dh, dc)
    layouts = nested({port: layout_of(tensor) for port, tensor in given.items()})
    op = RnnBackwardOp(forward, layout_of(dy), params=params, **layouts)
    inputs = {"dy": dy, "workspace": workspace, "x": x, "lengths": lengths, **given}
    of_state = (*forward.state_ports("dinitial_state"), "no c")[:2]
    results = {p: op.ports.results.get(p) for p in ("dx", *of_state, *(f"d{n}" for n in names))}
    return Recipe(op, inputs | dict(zip(names, weights, strict=True)), results)


_forward, _backward = Launcher(_plan_forward, UNNAMED), Launcher(_plan_backward, UNNAMED)


class AmdBackendRnn(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, options: Options, x: Tensor, lengths: Any, h: Any, c: Any, *weights: Tensor
    ) -> Any:
        call, (y, *final, workspace) = _forward(options, True, x, lengths, h, c, *weights)
        ctx.op, ctx.options = call.backward, options
        ctx.save_for_backward(h, c, workspace, x, lengths, *weights)
        ctx.set_materialize_grads(False)
        return y, *final

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None, dh: Tensor | None, dc: Tensor | None = None) -> Any:
        h, c, workspace, x, lengths, *weights = ctx.saved_tensors
        if dy is None:
            dy = x.new_zeros(()).expand(ctx.op.ports.layouts["y"].shape)
        counts, params = tally_of("rnn_backward"), any(ctx.needs_input_grad[5:])
        try:
            require(not torch.is_grad_enabled(), "its own gradient may be wanted")
            require(not (reason := hindrance(dy)), reason)
            dx, *rest = _backward(ctx.op, params, dy, dh, dc, workspace, x, lengths, *weights)[1]
            counts.served += 1
        except DeclinedError as declined:
            counts.reasons[declined.args[0]] += 1
            dx, *rest = _gradients_by_pytorch(
                ctx.options, lengths, [x, h, c, *weights], (dy, dh, dc)
            )
        return None, dx, None, *rest


hidden_from_dynamo(AmdBackendRnn.backward)


def _gradients_by_pytorch(
    options: Options, lengths: Tensor | None, tensors: list[Any], given: Sequence[Any]
) -> list[Tensor | None]:
    """Of x, h, c and the weights. It runs the forward pass again, with no vendor's library."""
    keeps_graph, had_vendor = torch.is_grad_enabled(), torch._C._get_cudnn_enabled()
    torch._C._set_cudnn_enabled(False)  # whose backward pass has no derivative
    try:
        with torch.enable_grad(), torch.autocast(tensors[0].device.type, enabled=False):
            tensors = [None if tensor is None else tensor.view_as(tensor) for tensor in tensors]
            results = _by_pytorch(options, lengths, *tensors)
    finally:
        torch._C._set_cudnn_enabled(had_vendor)
    wanted = [tensor is not None and tensor.requires_grad for tensor in tensors]
    pairs = [(y, dy) for y, dy in zip(results, given, strict=False) if dy is not None]
    ys, dys = zip(*pairs, strict=True)
    found = iter(
        torch.autograd.grad(ys, [*compress(tensors, wanted)], dys, create_graph=keeps_graph)
    )
    return [next(found) if want else None for want in wanted]


def _by_pytorch(
    options: Options, lengths: Tensor | None, x: Tensor, h: Any, c: Any, *weights: Tensor
) -> Sequence[Tensor]:
    """Any lengths are those of packed sequences, so the longest is first."""
    cell, direction, batch_first, count, _ = options
    rows, both = len(weights) // count, direction == "concat"
    if h is None:
        h = c = x.new_zeros(rows, x.shape[not batch_first], weights[1].shape[1])
    function = getattr(torch, cell if cell in ("lstm", "gru") else f"rnn_{cell}")
    rest = (h, c) if cell == "lstm" else h, weights, count == 4, rows // (1 + both), 0.0, True, both
    if lengths is None:
        return tuple(function(x, *rest, batch_first))
    packed = pack_padded_sequence(x, lengths.cpu())
    y, *final = function(packed.data, packed.batch_sizes, *rest)
    return pad_packed_sequence(PackedSequence(y, packed.batch_sizes))[0], *final


class AmdBackendDropout(torch.autograd.Function):
    """It keeps the seed, and no mask."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, p: float, seed: Tensor) -> Any:
        ctx.p, ctx.seed = p, seed
        return reorder(x.detach(), post_ops=[post.dropout(p, seed)])

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        if reason := hindrance(dy) or pytorch.oddity(dy):  # such as a batch of gradients
            tally_of("rnn_backward").reasons[reason] += 1
            ones = torch.ones((), dtype=dy.dtype, device=dy.device).expand(dy.shape)
            return dy * reorder(ones, post_ops=[post.dropout(ctx.p, ctx.seed)]), None, None
        return AmdBackendDropout.apply(dy, ctx.p, ctx.seed), None, None


def dropout(x: Tensor, p: float) -> Tensor:
    """The seed comes from the generator of x's device, as PyTorch's own masks do."""
    dropped: Tensor = AmdBackendDropout.apply(x, p, torch.randint(2**62, (1,), device=x.device))
    return dropped
