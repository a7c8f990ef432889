"""explain: what a call would do, and why."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from amd_backend.core.executor import Executor
from amd_backend.core.function import FUNCTIONS
from amd_backend.core.operands import NULL, Place
from amd_backend.core.plan import Fill, Kernels
from amd_backend.core.ports import as_list
from amd_backend.core.saved import Saved
from amd_backend.devices import Target


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> str:
    """The plan for function(*args, **kwargs), and why earlier variants declined.

    Nothing is compiled, allocated or run. The text is for people, and its wording may change.
    """
    if not inspect.isfunction(function) or function not in FUNCTIONS:
        raise TypeError(f"function is {function!r}; it must be a primitive, such as ab.layer_norm")
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    given, runner = bound.arguments, FUNCTIONS[function]
    if "saved" in given:
        forward = function.__name__.replace("_backward", "_forward")
        given["forward"] = Saved.forward_op(given["saved"], forward)
    operands = [given[n] if n in given else getattr(given["saved"], n) for n in runner.operands]
    if "arrays" in given:
        operands = [*as_list(given["arrays"])]
    elif runner.takes_lists:
        runner, operands, given["out"] = runner.flattened(operands, given["out"])
    options = tuple(given[name] for name in runner.options)
    call, addresses = runner.prepare(operands, options, given["out"], given.get("post_ops", ()))
    return "\n".join(_lines(function.__name__, call.executor, call.binding.misaligned(addresses)))


def _lines(name: str, executor: Executor, misaligned: Sequence[Place]) -> Iterator[str]:
    plan, target = executor.plan, executor.runs_on.target
    yield f"{name} on {executor.device} ({target})"
    if plan.tuning:
        yield f"  tuned      {plan.tuning}"
    for other, reason in plan.declined.items():
        yield f"  declined   {other}: {reason}"
    files = dict.fromkeys(step.file for step in plan.kernels)
    yield f"  variant    {plan.variant} ({', '.join(files) or 'no kernel'})"
    for step in plan.steps:
        if isinstance(step, Kernels):
            yield from _kernel_lines(step, target, misaligned)
        elif isinstance(step, Fill):
            yield f"  memset     {step.length} words of {step.bits:#010x}"
        else:
            yield f"  library    {step.name}"
    if plan.in_place:
        grids = [step.grid(target) for step in plan.in_place if isinstance(step, Kernels)]
        yield f"  in place   {', '.join(kernel for grid in grids for kernel, _ in grid)} instead"
    yield f"  memory     workspace {executor.workspace_size} B, scratch {executor.scratch_size} B"


def _kernel_lines(step: Kernels, target: Target, misaligned: Sequence[Place]) -> Iterator[str]:
    others = "".join(
        f", {name} {kind.removeprefix('struct ')}" for name, kind in step.types.items()
    )
    yield f"  types      {step.compute_type} arithmetic, {step.index_bits}-bit indices{others}"
    times = f", {step.repeats} times" * (step.repeats > 1)
    for kernel, blocks in step.grid(target):
        yield f"  launch     {kernel}: {blocks} blocks of {step.threads} threads{times}"
    for view in step.views:
        if view.pack > 1 and view.place != NULL:
            access = (view.unaligned_access if view.place in misaligned else view.access).lower()
            yield f"  operand    {view.place.array}: {view.pack} x {view.element}, {access}"
    yield f"  constants  {', '.join(f'{key}={value}' for key, value in step.constants.items())}"
