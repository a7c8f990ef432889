"""Runs on our kernels a module whose own forward spells out a norm, while its guards hold."""

from collections import deque
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from amd_backend.torch import norms
from amd_backend.torch.formats import dense_format
from amd_backend.torch.launcher import (
    DeclinedError,
    hidden_from_dynamo,
    refuse_lost_memory,
    require,
)
from amd_backend.torch.program import Step
from amd_backend.torch.serving import COMPILED, Served, count_declined, hindrance
from amd_backend.torch.tracing import Tracer

_OPERATOR = "hand-written norm"
_MAX_READINGS = 128


class HandWritten(nn.Module):
    """Mixed into the class of such a module. Pickles name it, so it must stay."""

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        if torch.compiler.is_compiling():
            reason = COMPILED
        elif len(arguments) != 1 or keywords:
            reason = "it is not called with just its input"
        elif not (reason := hindrance(arguments[0])):
            return reading_of(self).call(arguments[0], self)
        count_declined(_OPERATOR, reason)
        return super().forward(*arguments, **keywords)


class _Tracer(Tracer):
    """Knows the types of the module's tensors, so that a forward may branch on them."""

    def __init__(self, module: nn.Module) -> None:
        from amd_backend.torch import algebra  # importing SymPy takes half a second

        self.formula, self.obstacle = None, ""
        self.guards, self._constants = [], {}
        try:
            super().__init__(module, module.training)
            if len(self.arguments) != 1:
                raise TypeError("its forward does not take one tensor")
            self.formula = algebra.prove(module, self.arguments[0], self.steps)
        except Exception as error:  # a forward can fail in any way on a stand-in
            self.obstacle = str(error)
        self.arguments, self.steps = [], [Step("nothing", "return")]

    def _attribute(self, owner: Step, name: str) -> Any:
        value = super()._attribute(owner, name)
        if isinstance(tensor := getattr(owner.module, name), Tensor):
            held = f"(held := getattr({owner.name}, {name!r}))"
            self.guards.append(f"{held}.shape == {tuple(tensor.shape)}")
            self.guards[-1] += f" and held.dtype is {self.constant(tensor.dtype)}"
            usual = value._traced_methods["getattr"]
            value._traced_methods["getattr"] = lambda a: tensor.dtype if a == "dtype" else usual(a)
        return value


def _in_same_order(x: Tensor, dtype: Any) -> Tensor:
    """As elementwise operators would lay their result out."""
    require(x.stride(-1) == 1 or dense_format(x), "its input is transposed")
    return torch.empty_like(x, dtype=dtype, device="meta")


_NORMS = {
    "rms_norm": norms.RmsNorm(norms.rms_norm.operator, _in_same_order),
    "layer_norm": norms.LayerNorm(norms.layer_norm.operator, _in_same_order),
    "batch_norm": norms.BatchNorm(norms.batch_norm.operator, _in_same_order),
}


class Reading:
    """What a module's forward computes, for any module of its class for which `holds` is true."""

    def __init__(self, module: nn.Module) -> None:
        tracer = _Tracer(module)
        self.formula, self.obstacle = tracer.formula, tracer.obstacle
        self.holds: Callable[[nn.Module], bool] = tracer.compile(type(module), ()).holds
        self._result_types: dict[tuple[Any, ...], Any] = {}
        operator = _NORMS[self.formula.kind].operator if self.formula else _OPERATOR
        self.call = Served(operator, self._normalize, _as_written, ("input",))

    def _normalize(self, x: Tensor, module: nn.Module) -> Any:
        if self.formula is None:
            raise DeclinedError(self.obstacle)
        kind, eps, offset, *names, shape = self.formula
        ordinary = x.layout == torch.strided and not x.is_nested and x.is_floating_point()
        require(ordinary and x.dim() >= len(shape), "its input has another form")
        channels = shape.index(max(shape)) - len(shape)
        fits = not any(names) or x.shape[channels] == shape[channels]
        require(fits, "its input has another number of channels")
        require(kind != "batch_norm" or x.dim() + channels == 1, "its channels are not axis 1")
        weight, bias, mean, variance = [getattr(module, name) if name else None for name in names]
        dtype = self._result_type(x, module, shape)
        if weight is not None and offset:
            weight = weight.to(torch.promote_types(weight.dtype, torch.float32)) + offset
        if torch.is_grad_enabled():
            x, weight = _to_save(kind, x, weight, bias)
        if kind != "batch_norm":
            return _NORMS[kind](x, weight, bias, None, x.shape[-1:], eps, dtype)
        return _NORMS[kind](
            x, weight, bias, None, mean, variance, None, False, 0.0, eps, None, dtype
        )

    def _result_type(self, x: Tensor, module: nn.Module, shape: tuple[int, ...]) -> Any:
        """The forward is proven to have no side effect, so it can be asked, on one row."""
        device = "cuda" if x.is_cuda else "cpu"
        key = (
            x.dtype,
            device,
            torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device),
        )
        if key not in self._result_types:
            with torch.no_grad():
                self._result_types[key] = _as_written(x.new_ones(shape), module).dtype
        return self._result_types[key]


def _to_save(kind: str, x: Tensor, weight: Any, bias: Any) -> tuple[Tensor, Any]:
    """Copies what our backward pass reads: as written, the norm may let that be changed first."""
    trained = any(p is not None and p.requires_grad for p in (weight, bias))
    if trained or (x.requires_grad and kind != "batch_norm"):
        refuse_lost_memory([("input", x)])
        return x.clone(), weight
    if x.requires_grad and weight is not None:  # a buffer, which distributed training broadcasts
        refuse_lost_memory([("input", x), ("weight", weight)])
        return x, weight.clone()
    return x, weight


def _as_written(x: Any, module: Any) -> Any:
    return super(HandWritten, module).forward(x)


_recent: deque[Reading] = deque(maxlen=_MAX_READINGS)
_of_modules: WeakKeyDictionary[nn.Module, Reading] = WeakKeyDictionary()


def reading_of(module: nn.Module) -> Reading:
    """Modules that are alike share one, since a proof takes milliseconds."""
    if (reading := _of_modules.get(module)) and reading.holds(module):
        return reading
    if not (reading := next((r for r in (*_recent,) if r.holds(module)), None)):
        _recent.appendleft(reading := Reading(module))
    if reading.formula or isinstance(module, HandWritten):  # another's guards may hold its module
        _of_modules[module] = reading
    return reading


hidden_from_dynamo(reading_of)
