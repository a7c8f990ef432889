"""explain: what a call would do, and why."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from amd_backend.core.calls import DryRun, Planned
from amd_backend.core.executor import Executor
from amd_backend.core.operands import Place


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> str:
    """The plan for function(*args, **kwargs), and why earlier variants declined.

    Nothing is compiled, allocated or run. The text is for people, and its wording may change.
    """
    if isinstance(function, type) or not getattr(function, "__module__", "").startswith(
        "amd_backend.primitives."
    ):
        raise TypeError(f"function is {function!r}; it must be a primitive, such as ab.layer_norm")
    try:
        function(*args, **{**kwargs, "out": DryRun(kwargs.get("out"))})
    except Planned as planned:
        return "\n".join(_lines(function.__name__, planned.executor, planned.misaligned))
    raise AssertionError(f"{function.__name__} ran instead of planning")


def _lines(name: str, executor: Executor, misaligned: Sequence[Place]) -> Iterator[str]:
    variant, plan, declined = executor._choice
    target = executor._device.target
    yield f"{name} on {executor.device} ({target})"
    for other, reason in declined.items():
        yield f"  declined   {other}: {reason}"
    yield f"  variant    {variant} ({plan.file})"
    yield f"  types      {plan.real} arithmetic, {plan.index_bits}-bit indices"
    for fill in plan.scratch.fills:
        yield f"  memset     {fill.words} words of {fill.bits:#010x}"
    for program in executor._programs:
        threads, launches = program.plan.threads, program.plan.launches
        in_place = {launch.kernel for launch in launches if launch.only_if_same}
        for kernel, blocks in program.plan.grid(target):
            condition = ", only in place" * (kernel in in_place)
            yield f"  launch     {kernel}: {blocks} blocks of {threads} threads{condition}"
    for view in plan.views:
        if view.pack > 1:
            access = "scattered (misaligned)" if view.place in misaligned else view.access.lower()
            yield f"  operand    {view.place.array}: {view.pack} x {view.element}, {access}"
    yield f"  constants  {', '.join(f'{key}={value}' for key, value in plan.constants.items())}"
    yield f"  memory     workspace {executor.workspace_size} B, scratch {executor.scratch_size} B"
