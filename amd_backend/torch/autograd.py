"""Gives a norm's kernels a backward pass. Any further derivative comes from PyTorch's operators."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import torch
from torch import Tensor, is_grad_enabled

from amd_backend.torch.formats import statistics_type
from amd_backend.torch.launcher import (
    DeclinedError,
    Launcher,
    Recipe,
    hidden_from_dynamo,
    refuse_lost_memory,
)
from amd_backend.torch.serving import hindrance
from amd_backend.torch.tally import tally_of

Wanted = Sequence[bool]
PORTS = ("x", "scale", "shift", "residual")
"""Of the arguments that may have gradients. They come first, in this order."""


class Norm:
    """A subclass plans the kernels of one norm, and says the same in PyTorch's operators.

    `operator` is ATen's name for it. `like` gives a tensor with y's strides, from x and y's type.
    """

    names: Sequence[str] = ("input", "weight", "bias", "residual")
    """Of the first arguments, for errors."""
    returns_sum = False
    """Whether it adds a residual to x first, and returns that sum too."""

    def __init__(self, operator: str, like: Callable[[Tensor, Any], Tensor]) -> None:
        self.operator, self.like = operator, like
        self.inference = Launcher(partial(self.plan, False), self.names)
        self.training = Launcher(self._plan_training, self.names)
        self.backward_tally = tally_of(f"{operator}_backward")

    def plan(self, tracked: bool, x: Tensor, *arguments: Any) -> Recipe:
        """Its results are y, any sum and, if autograd has it `tracked`, what backward needs."""
        raise NotImplementedError

    def backward_op(self, forward: Any, wanted: Wanted) -> Any:
        raise NotImplementedError

    def again(self, passed: Callable[[], Tensor], x: Tensor, *arguments: Any) -> Sequence[Tensor]:
        """Its results by PyTorch's operators, with no side effect, for arguments of one type.

        A residual that was not kept is zeros. `passed` gives 1 where a ReLU let the sum through.
        """
        raise NotImplementedError

    def __call__(self, x: Tensor, weight: Any, bias: Any, residual: Any, *options: Any) -> Any:
        if is_grad_enabled():
            for tensor in (x, weight, bias, residual):
                if getattr(tensor, "requires_grad", False):
                    return _apply(x, weight, bias, residual, self, options)
        results = self.inference(x, weight, bias, residual, *options)[1]
        return (*results[:2],) if self.returns_sum and residual is not None else results[0]

    def _plan_training(self, *arguments: Any) -> Recipe:
        """The last is autograd's needs_input_grad."""
        recipe = self.plan(True, *arguments[:-1])
        return recipe._replace(backward=_Backward(self, recipe, arguments[:-1], arguments[-1]))


class _Backward:
    """The backward pass of calls that are alike."""

    def __init__(
        self, norm: Norm, forward: Recipe, arguments: Sequence[Any], needed: Wanted
    ) -> None:
        wanted = self._wanted = needed[: len(PORTS)]
        self._norm, self._op = norm, norm.backward_op(forward.op, wanted)
        self._saved = [name for name in self._op.saved if name in self._op.ports.layouts]
        positions = {
            p: [*map(id, arguments)].index(id(t))
            for p, t in forward.inputs.items()
            if t is not None
        }
        positions |= {name: n for n, name in enumerate(forward.results, len(arguments))}
        self.saved_positions = [positions[name] for name in self._saved]
        """Among the forward pass's arguments, followed by its results."""
        self._launch = Launcher(self._plan, ("the gradient", "its sum's", "", *self._saved))
        # A residual's gradient is written only if an activation sets it apart from dy and dx.
        activates = bool(getattr(forward.op, "activation", None))
        self._shares = wanted[3] and not activates
        self.depends_on_bias = activates and "shift" in positions
        self._written = (wanted[0] or self._shares, *wanted[1:3], wanted[3] and not self._shares)

    def _plan(self, dy: Tensor, dsum: Tensor | None, written: Wanted, *saved: Tensor) -> Recipe:
        op = self._op if dsum is None else replace(self._op, add_to_dx=self._op.forward.x)
        pairs = zip((f"d{port}" for port in PORTS), written, strict=True)
        results = {name: op.ports.layouts[name] if write else None for name, write in pairs}
        inputs = dict(zip(self._saved, saved, strict=True))
        return Recipe(op, {"dy": dy, "add_to_dx": dsum, **inputs}, results)

    def __call__(self, ctx: Any, dy: Tensor, dsum: Tensor | None) -> list[Tensor | None]:
        saved, tally = ctx.saved_tensors, self._norm.backward_tally
        reason = "its own gradient may be wanted" if is_grad_enabled() else hindrance(dy)
        if not reason:
            try:
                gradients = self._launch(dy, dsum, self._written, *saved)[1]
            except DeclinedError as declined:
                reason = declined.args[0]
            else:
                tally.served += 1
                if self._shares:
                    gradients[3] = gradients[0] if self._norm.returns_sum else dy
                return gradients
        tally.reasons[reason] += 1
        if self.depends_on_bias and ctx.bias._version != ctx.bias_version:
            raise RuntimeError(
                "a fused norm's bias has been modified by an inplace operation, and this backward "
                "pass needs it as it was"
            )
        return self._by_pytorch(saved, ctx.bias, ctx.options, (dy, dsum))

    def _by_pytorch(
        self, saved: Sequence[Tensor], bias: Tensor | None, options: Any, given: Sequence[Any]
    ) -> list[Tensor | None]:
        """Runs the forward pass again. No gradient depends on an input that was not kept."""
        kept, present = dict(zip(self._saved, saved, strict=True)), self._op.forward.ports.layouts
        refuse_lost_memory(list(kept.items()))
        kept.setdefault("shift", bias)
        like = {"dtype": statistics_type(given[0]), "device": given[0].device}

        def alias(port: str) -> Tensor:
            if port in kept:
                return kept[port].to(like["dtype"]).view_as(kept[port])
            return torch.zeros(present[port].shape, **like, requires_grad=True)

        def passed() -> Any:
            ones = torch.ones(given[0].shape, dtype=given[0].dtype, device=given[0].device)
            return self._launch(ones, None, (False, False, False, True), *saved)[1][3]

        keeps_graph = is_grad_enabled()
        with torch.enable_grad(), torch.autocast(like["device"].type, enabled=False):
            inputs = [alias(port) if port in present else None for port in PORTS]
            results = self._norm.again(passed, *inputs, *options)
            # A copy, since PyTorch's group norm reads uninitialized memory for a lazy zero.
            pairs = [
                (y, dy.to(y.dtype, copy=True))
                for y, dy in zip(results, given, strict=False)
                if dy is not None
            ]
            ys, dys = zip(*pairs, strict=True)
            sources = list(compress(inputs, self._wanted))
            found = iter(torch.autograd.grad(ys, sources, dys, create_graph=keeps_graph))
        return [next(found) if wanted else None for wanted in self._wanted]


class AmdBackendNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Any, bias: Any, residual: Any, norm: Norm, options: Any
    ) -> Any:
        call, results = norm.training(x, weight, bias, residual, *options, ctx.needs_input_grad)
        tensors = x, weight, bias, residual, *options, *results
        ctx.save_for_backward(*map(tensors.__getitem__, call.backward.saved_positions))
        ctx.set_materialize_grads(False)
        # Saving the bias would forbid changing it, which PyTorch's batch norm allows.
        ctx.differentiate, ctx.bias, ctx.options = call.backward, bias, options
        ctx.bias_version = bias._version if call.backward.depends_on_bias else None
        return (*results[:2],) if norm.returns_sum and residual is not None else results[0]

    @staticmethod
    def backward(
        ctx: Any, dy: Tensor | None, dsum: Tensor | None = None
    ) -> tuple[Tensor | None, ...]:
        if dy is None:
            return dsum, None, None, dsum, None, None
        return *ctx.differentiate(ctx, dy, dsum), None, None


hidden_from_dynamo(AmdBackendNorm.backward)
# Function.apply first spends 5 us on torch.func, whose calls never come this way.
_apply = super(torch.autograd.Function, AmdBackendNorm).apply
