"""Merges each batch or group norm in a program with any add and activation that follow it."""

import operator
import re
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from amd_backend.primitives.batch_norm.ops import SMOOTH
from amd_backend.torch.formats import is_like
from amd_backend.torch.modules import BatchNorm, GroupNorm, Synchronized
from amd_backend.torch.program import Program, Step
from amd_backend.torch.serving import hindrance, is_rewritten
from amd_backend.torch.tracing import NORM, operation_of

_FUSED = "a fused norm"
_ADDS = ("add", "iadd", "add_")
# The first class that a norm belongs to has the adds and the activations that its kernels take in.
_TAKEN = {
    GroupNorm: ((), ("silu", "relu", "relu_")),
    Synchronized: (_ADDS, ("relu", "relu_")),
    BatchNorm: (_ADDS, ("relu", "relu_", "relu6", "silu", "hardswish")),
}
# These write to no tensor, so a norm can run after them as well as before.
_READ_ONLY = r"""(?x) Linear | (Conv|ConvTranspose|(Adaptive)?(Avg|Max)Pool)\dd | Upsample | getattr
    | getitem | add | mul | mean | sigmoid | size | view | cat | pad | interpolate | avg_pool\dd"""
_METHODS = ("add", "add_", "__add__", "__iadd__", "relu", "relu_")


def merge(program: Program) -> Iterator[str]:
    """Yields what it merges, such as "bn2 + add + relu", given that nobody patches those."""
    program.guards += [f"torch.Tensor.{n} is torch._C.TensorBase.{n}" for n in _METHODS]
    program.guards += [f"torch.{n} is torch._C._VariableFunctions.{n}" for n in ("relu", "relu_")]
    for norm in [step for step in program.steps if step.operation == NORM and step.direct]:
        module, x = norm.inputs
        adds, activations = next(v for k, v in _TAKEN.items() if isinstance(module.module, k))
        add = _follower(program, norm, norm, *adds)
        activate = _follower(program, norm, add or norm, *activations)
        if not (add or activate):
            continue
        *earlier, last = [step for step in (norm, add, activate) if step]
        residual = [step for step in add.inputs if step is not norm] if add else []
        activation = [operation_of(activate).rstrip("_")] if activate else []
        saves = program.constant(_to_save) if {*activation} & {*SMOOTH} else ""
        options = [f"residual={saves}({r.name})" for r in residual]
        options += [f"activation={a!r}" for a in activation]
        unfused = "; ".join(step.source for step in (*earlier, last))
        fits = f"{program.constant(_can_take_in)}({', '.join(t.name for t in (x, *residual))})"
        # The guards prove that calling it only runs its forward, but Dynamo records the call.
        callee = f"({module.name} if torch.compiler.is_compiling() else {module.name}.forward)"
        last.source = (
            f"if {' and '.join([*last.recheck, fits])}:\n"
            f"    {last.name} = {callee}({x.name}, {', '.join(options)})\n"
            f"else: {unfused}; del {', '.join(step.name for step in earlier)}"
        )
        last.operation, last.inputs = _FUSED, (module, x, *residual)
        program.steps = [step for step in program.steps if step not in earlier]
        yield " + ".join([module.path, *["add"] * bool(add), *activation])


def _to_save(residual: Tensor) -> Tensor:
    """A smooth activation's backward pass reads it, and the forward may yet change it in place."""
    return residual.clone() if torch.is_grad_enabled() else residual


def _can_take_in(x: Any, residual: Any = ...) -> bool:
    """Whether a norm of x that adds and activates is, for this call, the same as separate steps.

    A sum's strides depend on the order of its operands, and a frozen norm saves nothing for a
    residual's gradient.
    """
    if torch.compiler.is_compiling():
        plain = type(x) is Tensor and not is_rewritten()
    else:
        plain = not hindrance(x)
    if residual is ... or not plain:
        return plain
    alike = is_like(residual, x) and residual.stride() == x.stride()
    return alike and (x.requires_grad or not residual.requires_grad)


def _follower(program: Program, norm: Step, step: Step, *names: str) -> Step | None:
    """The step's only use, if that is one of these operations and the norm can run as late."""
    uses = [user for user in program.steps for used in user.inputs if used is step]
    if len(uses) != 1 or operation_of(user := uses[0]) not in names:
        return None
    if "add" in names and not (user.direct and (user.operation == "add" or user.inputs[0] is step)):
        return None  # it has an alpha or a number, or writes to the residual
    own, steps = norm.inputs[0], program.steps
    for other in steps[steps.index(norm) + 1 : steps.index(user)]:
        kind = "" if program.keeps_order and other.module is None else other.operation
        if kind in (NORM, _FUSED) and _commute(own.module, other.inputs[0].module):
            program.guards += [f"{program.constant(_commute)}({own.name}, {other.inputs[0].name})"]
        elif other is not step and not re.fullmatch(_READ_ONLY, kind):
            follower = "add" if "add" in names else operation_of(user).rstrip("_")
            program.obstacles += [f"{own.path}, because it is unsafe to delay to its {follower}"]
            return None
    return user


def _commute(first: nn.Module, second: nn.Module) -> bool:
    """Synchronized norms do not: a process that did not fuse them would pair the wrong ones."""
    same = operator.is_ if torch.compiler.is_compiling() else torch._C._is_alias_of
    firsts, seconds = ([b for b in m._buffers.values() if b is not None] for m in (first, second))
    synchronized = isinstance(first, Synchronized) and isinstance(second, Synchronized)
    return not (synchronized or any(same(a, b) for a in firsts for b in seconds))
