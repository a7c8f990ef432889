"""Record: all that a tool needs to know of one function, so that none has a switch on them."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

from amd_backend.checking.dice import Dice, Shape
from amd_backend.checking.outcome import Expectations, Outcome
from amd_backend.checking.problem import Problem
from amd_backend.core.executor import Executor, PublicExecutor
from amd_backend.core.function import FUNCTIONS
from amd_backend.core.op import Op
from amd_backend.core.tuning import Variant
from amd_backend.devices import Target
from amd_backend.loops.tiles import vendor

_LARGE: tuple[str, ...] = (
    "x",
    "a",
    "b",
    "condition",
    "arrays",
    "weights",
    "residual",
    "saved_x",
    "y",
)
_LARGE += ("dy", "add_to_dx", "dx", "dresidual", "dweights")


@dataclass(frozen=True)
class Record:
    function: Callable[..., Any]
    expect: Callable[[Outcome], Expectations]
    sample_arguments: Sequence[str]
    """Small problems that between them reach every variant, type and option on any target."""
    draw_arguments: Callable[[Dice, Shape], list[str]]
    """Random arguments for an x of this shape, which has at least two axes."""
    tall_arguments: Sequence[str]
    """Problems whose slowest axis is {n} long, so that they can be made of any size."""
    moves_workspace: bool = False
    """Whether the workspace is among the arrays that any kernel must move."""
    forward: "Record | None" = None
    """For a backward pass that takes `saved`. One that takes arrays stands alone."""
    plain_call: Callable[[Any], Any] | None = None
    """Calls the function on an f32 array with three axes, if it needs more arguments than that."""
    results_of: Callable[[Any], dict[str, Any]] | None = None
    """What the function returns, by its results' names, if it has another form than most."""

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def executor(self) -> Callable[..., Executor]:
        """The public class for the function's Op, with any arguments that the function fixes."""
        function = FUNCTIONS[self.function]
        classes = PublicExecutor.__subclasses__()
        return partial(next(c for c in classes if c.op_type is function.op_type), **function.fixed)

    @property
    def variants(self) -> list[Variant]:
        return list(map(Variant.of, cast(Op, FUNCTIONS[self.function].op_type).variants))

    def variants_on(self, target: Target) -> list[str]:
        """The names of those that can run there."""
        usable = (
            v for v in self.variants if v is not vendor.VENDOR_BLAS or vendor.is_available(target)
        )
        return [variant.name for variant in usable]

    @property
    def inference(self) -> Callable[..., Any]:
        """The function that keeps nothing for a backward pass."""
        return next(f for f in FUNCTIONS if f.__name__ == self.name.removesuffix("_forward"))

    def traffic(self, ports: Iterable[str]) -> list[str]:
        """The arrays that any kernel must move, for the bytes that a problem is timed against."""
        large = (*_LARGE, "workspace") if self.moves_workspace else _LARGE
        return [port for port in ports if port.partition("[")[0] in large]

    @property
    def main_result(self) -> str:
        return "dx" if self.name.endswith("_backward") else "y"

    def call_on(self, x: Any) -> Any:
        """The simplest call there is, on an f32 array with three axes."""
        if self.forward:
            return self.function(*self.forward.call_on(x))
        return (self.plain_call or self.function)(x)

    @property
    def samples(self) -> list[Problem]:
        return [Problem.parse(f"{self.name} {line}") for line in self.sample_arguments]

    def draw(self, dice: Dice, shape: Shape) -> Problem:
        return Problem.parse(" ".join([self.name, *self.draw_arguments(dice, shape)]))

    def divide(self, arguments: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The arguments of the forward pass, if this is a backward one, and this function's own."""
        names = inspect.signature(self.function).parameters if self.forward else None
        own = {
            n: v for n, v in arguments.items() if names is None or re.split(r"[.[]", n)[0] in names
        }
        return {name: value for name, value in arguments.items() if name not in own}, own


def on_every_variant(*lines: str) -> list[str]:
    """Fills five lines of a map with two layouts each, which reach its five variants in turn."""
    layouts = (
        ("33x257", "33x257"),
        ("3x20x5x64", "3x20x5x64:acbd"),
        ("2x3x20x20", "2x3x20x20:nhwc"),
        ("2x64x9x9", "2x64x9x9:nhwc"),
        ("5x6x7:84,14,2", "5x6x7"),
    )
    return [line.format(*pair) for line, pair in zip(lines, layouts, strict=True)]
