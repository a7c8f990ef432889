"""Chooses, for a call of one of our modules or functions, between our kernels and PyTorch's."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack
from torch._C import _is_torch_function_mode_enabled as _has_function_mode
from torch.autograd import forward_ad
from torch.compiler import is_compiling
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils._device import DeviceContext

from amd_backend.torch.launcher import (
    ORDINARY,
    DeclinedError,
    hidden_from_dynamo,
    refuse_lost_memory,
)
from amd_backend.torch.tally import tally_of

Function = Callable[..., Any]
COMPILED = "it is compiled or exported"


def hindrance(x: Any) -> str:
    """Why PyTorch must see its own operators in a call on x, if it must."""
    if type(x) not in ORDINARY:
        return f"its input is a {type(x).__name__}"
    if _are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return "it is under a transform or forward-mode differentiation"
    if _len_torch_dispatch_stack() or _is_tracing() or (_has_function_mode() and is_rewritten()):
        return "it is under a tracer or a mode"
    return ""


def is_recorded() -> bool:
    """Whether a transform or a tracer follows each tensor, unlike a mode that only watches."""
    return bool(_are_functorch_transforms_active() or _is_tracing() or get_proxy_mode())


def is_rewritten() -> bool:
    """A function mode may change any operator, unless it only sets the default device."""
    modes = torch.overrides._get_current_function_mode_stack()
    return any(type(mode) is not DeviceContext for mode in modes)


class Served:
    """Calls `ours`, or `stock` if that declines or cannot be used, and counts which.

    Both take the same arguments, whose first ones have these `names`.
    """

    def __init__(
        self, operator: str, ours: Function, stock: Function, names: Sequence[str]
    ) -> None:
        self._operator, self._tally = operator, tally_of(operator)
        self._ours, self._stock, self._names = ours, stock, names

    def __call__(self, *arguments: Any) -> Any:
        if is_compiling():
            count_declined(self._operator, COMPILED)
            return self._stock(*arguments)
        return self._run(arguments)

    def _run(self, arguments: tuple[Any, ...]) -> Any:
        our_error = None
        if reason := hindrance(arguments[0]):
            if type(arguments[0]) in ORDINARY and not _is_tracing():
                named = zip(self._names, arguments, strict=False)
                refuse_lost_memory([(name, a) for name, a in named if isinstance(a, Tensor)])
        else:
            try:
                result = self._ours(*arguments)
            except DeclinedError as declined:
                reason, our_error = declined.args[0], declined.__cause__
            else:
                self._tally.served += 1
                return result
        self._tally.reasons[reason] += 1
        try:
            return self._stock(*arguments)
        except Exception as error:
            if our_error is None or isinstance(error, torch.OutOfMemoryError):
                raise
            raise our_error from error


hidden_from_dynamo(Served._run)


def count_declined(operator: str, reason: str) -> None:
    """Under torch.compile it counts as it is traced, and leaves nothing in the graph."""
    tally_of(operator).reasons[reason] += 1


# What torch.compiler.assume_constant_result does, less the second that importing Dynamo takes.
vars(count_declined)["_dynamo_marked_constant"] = True
