"""Merges each batch norm in a program with the add and the ReLU that follow it."""

import operator
import re
from collections.abc import Iterator

import torch

from amd_backend.torch.modules import BatchNorm, SyncBatchNorm, can_take_in
from amd_backend.torch.program import Program, Step

# These write to no tensor, so a norm can run after them as well as before.
_READ_ONLY = r"""(?x) Linear | (Conv|ConvTranspose|(Adaptive)?(Avg|Max)Pool)\dd | Upsample | getattr
    | getitem | add | mul | mean | sigmoid | size | view | cat | pad | interpolate | avg_pool\dd"""
_METHODS = ("add", "add_", "__add__", "__iadd__", "relu", "relu_")


def merge(program: Program) -> Iterator[str]:
    """Yields what it merges, such as "bn2 + add + relu", given that nobody patches those."""
    program.guards += [f"torch.Tensor.{n} is torch._C.TensorBase.{n}" for n in _METHODS]
    program.guards += [f"torch.{n} is torch._C._VariableFunctions.{n}" for n in ("relu", "relu_")]
    for norm in [step for step in program.steps if step.operation == "BatchNorm" and step.direct]:
        add = _follower(program, norm, norm, "add", "iadd", "add_")
        relu = _follower(program, norm, add or norm, "relu", "relu_")
        if not (add or relu):
            continue
        *earlier, last = [step for step in (norm, add, relu) if step]
        (module, x), residual = norm.inputs, [s for s in add.inputs if s is not norm] if add else []
        options = [f"residual={r.name}" for r in residual] + ["activation='relu'"] * bool(relu)
        unfused = "; ".join(step.source for step in (*earlier, last))
        fits = f"{program.constant(can_take_in)}({', '.join(t.name for t in (x, *residual))})"
        last.source = (
            f"if {' and '.join([*last.recheck, fits])}:\n"
            f"    {last.name} = {module.name}({x.name}, {', '.join(options)})\n"
            f"else: {unfused}; del {', '.join(step.name for step in earlier)}"
        )
        last.operation, last.inputs = "FusedBatchNorm", (module, x, *residual)
        program.steps = [step for step in program.steps if step not in earlier]
        yield module.path + " + add" * bool(add) + " + relu" * bool(relu)


def _follower(program: Program, norm: Step, step: Step, *names: str) -> Step | None:
    """The step's only use, if that is one of these operations and the norm can run as late."""
    uses = [user for user in program.steps for used in user.inputs if used is step]
    if len(uses) != 1 or (user := uses[0]).operation not in names:
        return None
    if "add" in names and not (user.direct and (user.operation == "add" or user.inputs[0] is step)):
        return None  # it has an alpha or a number, or writes to the residual
    own, steps = norm.inputs[0], program.steps
    for other in steps[steps.index(norm) + 1 : steps.index(user)]:
        kind = "" if program.keeps_order and other.module is None else other.operation
        if kind.endswith("BatchNorm") and _commute(own.module, other.inputs[0].module):
            program.guards += [f"{program.constant(_commute)}({own.name}, {other.inputs[0].name})"]
        elif other is not step and not re.fullmatch(_READ_ONLY, kind):
            program.obstacles += [f"{own.path}, because it is unsafe to delay to its {names[0]}"]
            return None
    return user


def _commute(first: BatchNorm, second: BatchNorm) -> bool:
    """Synchronized norms do not: a process that did not fuse them would pair the wrong ones."""
    same = operator.is_ if torch.compiler.is_compiling() else torch._C._is_alias_of
    firsts, seconds = ([b for b in m._buffers.values() if b is not None] for m in (first, second))
    synchronized = isinstance(first, SyncBatchNorm) and isinstance(second, SyncBatchNorm)
    return not (synchronized or any(same(a, b) for a in firsts for b in seconds))
