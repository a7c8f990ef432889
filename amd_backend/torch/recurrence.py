"""An RNN's kernels on tensors, and the dropout between its layers, with their backward passes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from amd_backend import post
from amd_backend.core.nesting import flattened, nested
from amd_backend.primitives.reorder import reorder
from amd_backend.primitives.rnn.ops import RnnBackwardOp, RnnOp
from amd_backend.torch.launcher import UNNAMED, DeclinedError, Launcher, Recipe, layout_of


class Options(NamedTuple):
    cell: str
    direction: str
    batch_first: bool
    tensors: int
    """Of each layer and direction: two weights, and perhaps two biases."""


def run(
    options: Options,
    x: Tensor,
    lengths: Tensor | None,
    state: Sequence[Tensor],
    weights: Sequence[Tensor],
) -> tuple[Tensor, list[Tensor]]:
    """y and the parts of the final state."""
    tensors = x, lengths, *(*state, None, None)[:2], *weights
    if torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors):
        y, *final = AmdBackendRnn.apply(options, *tensors)
    else:
        y, *final = _forward(options, False, *tensors)[1]
    return y, final


def _state(name: str, cell: str, h: Tensor | None, c: Tensor | None) -> dict[str, Any]:
    return {} if h is None and c is None else flattened({name: (h, c) if cell == "lstm" else h})


def _plan_forward(
    options: Options, training: bool, x: Tensor, lengths: Any, h: Any, c: Any, *weights: Tensor
) -> Recipe:
    cell, direction, batch_first, count = options
    inputs = {"x": x, "lengths": lengths, **_state("state", cell, h, c)}
    inputs |= {f"weights[{n // count}][{n % count}]": own for n, own in enumerate(weights)}
    layouts = nested({port: layout_of(tensor) for port, tensor in inputs.items()})
    op = RnnOp(
        **layouts, cell=cell, direction=direction, batch_first=batch_first, training=training
    )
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
        ctx.op = call.backward
        ctx.save_for_backward(workspace, x, lengths, *weights)
        ctx.set_materialize_grads(False)
        return y, *final

    @staticmethod
    @once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, dy: Tensor | None, dh: Tensor | None, dc: Tensor | None = None) -> Any:
        saved = ctx.saved_tensors
        if dy is None:
            dy = saved[1].new_zeros(()).expand(ctx.op.ports.layouts["y"].shape)
        try:
            dx, *rest = _backward(ctx.op, any(ctx.needs_input_grad[5:]), dy, dh, dc, *saved)[1]
        except DeclinedError as declined:
            raise RuntimeError(f"an RNN cannot take this gradient: {declined}") from None
        return None, dx, None, *rest


class AmdBackendDropout(torch.autograd.Function):
    """It keeps the seed, and no mask."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, p: float, seed: Tensor) -> Any:
        ctx.p, ctx.seed = p, seed
        return reorder(x.detach(), post_ops=[post.dropout(p, seed)])

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        return AmdBackendDropout.apply(dy, ctx.p, ctx.seed), None, None


def dropout(x: Tensor, p: float) -> Tensor:
    """The seed comes from the generator of x's device, as PyTorch's own masks do."""
    dropped: Tensor = AmdBackendDropout.apply(x, p, torch.randint(2**62, (1,), device=x.device))
    return dropped
