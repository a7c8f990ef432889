"""enable: puts our kernels behind PyTorch's own operators, underneath autograd."""

import functools
import math
import threading
import warnings
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

import torch

from amd_backend.torch import tally
from amd_backend.torch.aten import ALWAYS_PLANNED, CIRCUMSTANCES, TABLE
from amd_backend.torch.launcher import (
    MAX_CACHED_CALLS,
    UNNAMED,
    Call,
    DeclinedError,
    Key,
    Launcher,
    Results,
    hidden_from_dynamo,
    require,
)

Names = str | Iterable[str]
FREE_PLANS = {"CUDA": 128, "CPU": math.inf}
"""For each operator, at each `enable`: enough for the shapes of a model."""
CALLS_TO_REPAY_A_PLAN = 256
"""More than a model has layers, since each step of decoding has one new shape in all of them."""


class _ThriftyLauncher(Launcher):
    """A plan takes a millisecond, so once the free ones are spent it waits for a shape to recur."""

    def __init__(self, plan: Callable[..., Any]) -> None:
        def counted(*arguments: Any) -> Any:
            self.free_plans -= 1
            return plan(*arguments)

        super().__init__(counted, UNNAMED, strict=False)
        self.free_plans = math.inf
        self._sightings: dict[int, int] = {}
        """The latest last. They go by hashes, since a key may hold a tensor of a subclass."""

    def first_call(
        self, key: Key, arguments: tuple[Any, ...], tensors: list[torch.Tensor]
    ) -> tuple[Call, Results]:
        if self.free_plans <= 0:
            kind = hash((key, *map(torch.Tensor.stride, tensors)))
            self._sightings[kind] = count = self._sightings.pop(kind, 0) + 1
            if len(self._sightings) > MAX_CACHED_CALLS:
                self._sightings.pop(next(iter(self._sightings)), None)
            require(count >= CALLS_TO_REPAY_A_PLAN, "its shapes or options keep changing")
        return super().first_call(key, arguments, tensors)


@functools.cache
def _launcher(plan: Callable[..., Any], key: str) -> _ThriftyLauncher:
    """Its plans outlast `disable`, so that a context round each step is cheap."""
    return _ThriftyLauncher(plan)


class _Choice(NamedTuple):
    key: str
    """The dispatcher's name for the device. ROCm's is CUDA too."""
    primitives: tuple[str, ...]


class _Installation:
    """What this process has in the dispatcher."""

    def __init__(self) -> None:
        self.choice: _Choice | None = None
        self._library: Any = None
        self._changing = threading.Lock()

    def change(self, choice: _Choice | None) -> None:
        with self._changing:
            if self._library:
                self._library._destroy()
            self.choice, self._library = choice, choice and _install(choice)


_installation = _Installation()


class Enabled:
    """Leaving this context puts back what was enabled before."""

    def __init__(self, before: _Choice | None) -> None:
        self._before = before

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        _installation.change(self._before)


def enable(*, only: Names | None = None, skip: Names = (), device: Any = None) -> Enabled:
    """Serves PyTorch's operators from this library's kernels, in the whole process.

    `only` and `skip` name primitives. `device` is the GPUs, or "cpu" for tests. It replaces any
    earlier choice, and is also a context manager. `report` tells what was served.
    """
    if not hasattr(torch.library, "get_kernel"):
        raise RuntimeError(f"PyTorch is {torch.__version__}; enable needs 2.9, so use convert")
    key = {"None": "CUDA", "cuda": "CUDA", "cpu": "CPU"}.get(str(device))
    if key is None:
        raise ValueError(f'device is {device!r}; it must be None or "cuda", for all GPUs, or "cpu"')
    wanted = TABLE.keys() if only is None else _primitives("only", only)
    context = Enabled(_installation.choice)
    _installation.change(_Choice(key, tuple(wanted - _primitives("skip", skip))))
    tally.start_again()
    return context


def disable() -> None:
    """Gives every operator back to PyTorch's own kernel."""
    _installation.change(None)


def _primitives(argument: str, names: Names) -> set[str]:
    named = {names} if isinstance(names, str) else set(names)
    if unknown := [*(named - TABLE.keys())]:
        raise ValueError(f"{argument} has {unknown[0]!r}; the primitives are {', '.join(TABLE)}")
    return named


def _install(choice: _Choice) -> Any:
    library = torch.library.Library("aten", "IMPL")
    operators = [(each, *item) for each in choice.primitives for item in TABLE[each].items()]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for primitive, name, plan in operators:
            launcher = _launcher(plan, choice.key)
            launcher.free_plans = (
                math.inf if primitive in ALWAYS_PLANNED else FREE_PLANS[choice.key]
            )
            stock = _stock_kernel(name, choice.key)
            kernel = _serving(name, launcher, stock, CIRCUMSTANCES.get(primitive))
            library.impl(name, kernel, choice.key, allow_override=True)
    return library


def _stock_kernel(name: str, key: str) -> Callable[..., Any]:
    """The one that the dispatcher has now."""
    keys = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, key))
    try:
        boxed = torch.library.get_kernel(f"aten::{name}", key).call_boxed
    except RuntimeError:  # such as cuDNN's on the CPU
        return lambda *arguments: _decomposed(name, key, arguments)
    return lambda *arguments: boxed(keys, *arguments)


def _decomposed(name: str, key: str, arguments: tuple[Any, ...]) -> Any:
    """Serving RMS norm on the CPU calls for a backward operator that has no kernel there."""
    if name != "_fused_rms_norm_backward":
        raise NotImplementedError(f"Could not run 'aten::{name}' with the '{key}' backend")
    return torch._decomp.decomposition_table[torch.ops.aten._fused_rms_norm_backward.default](
        *arguments
    )


def _serving(
    name: str,
    launcher: Launcher,
    stock: Callable[..., Any],
    circumstances: Callable[[], Any] | None,
) -> Callable[..., Any]:
    counts = tally.tally_of(name.partition(".")[0])

    def serve(*arguments: Any) -> Any:
        try:
            _, results = (
                launcher(*arguments, circumstances()) if circumstances else launcher(*arguments)
            )
        except DeclinedError as declined:
            counts.reasons[declined.args[0]] += 1
        else:
            counts.served += 1
            return tuple(results) if len(results) > 1 else results[0]
        return stock(*arguments)

    hidden_from_dynamo(serve)
    return serve
