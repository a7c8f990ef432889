"""A forward as steps and guards. Both become plain Python, which torch.compile can trace."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

LITERALS = (bool, int, float, str)


@dataclass(eq=False)
class Step:
    name: str  # of the variable that `source` assigns
    source: str = ""
    operation: str = ""  # the name of the function or of the layer's class, if it is a known one
    inputs: tuple["Step", ...] = ()
    direct: bool = False  # whether its arguments are just its inputs, in order
    recheck: tuple[str, ...] = ()  # guards that an earlier call may have broken
    module: Any = None  # the one that it looks up, and its dotted name
    path: str = ""
    operands: tuple[Any, ...] = ()  # steps and plain values, starting with any method's owner
    keywords: Any = None


class Rewrite(NamedTuple):
    holds: Any  # neither function refers to a module, so they serve copies and replicas too
    forward: Any
    arity: int
    fusions: tuple[str, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, ()  # code is not pickled, but made again


class Program:
    def __init__(self, arity: int) -> None:
        self.arguments = [Step(f"x{n}") for n in range(arity)]
        self.steps: list[Step] = []  # the last one returns
        self.guards: list[str] = []
        self.obstacles: list[str] = []  # each is a submodule's name, and why it is not fused
        self.keeps_order = False  # whether no norm may be delayed past another step
        self._constants: dict[int, tuple[str, Any]] = {}

    def constant(self, value: Any) -> str:
        """An expression for the object."""
        if type(value) in LITERALS:
            return repr(value)
        return self._constants.setdefault(id(value), (f"k{len(self._constants)}", value))[0]

    def expect(self, expression: str, value: Any) -> None:
        known = self.constant(value)
        equal = f"type({expression}) is {type(value).__name__} and {expression} == {known}"
        self.guards.append(equal if type(value) in LITERALS else f"{expression} is {known}")

    def compile(self, kind: type, fusions: tuple[str, ...]) -> Rewrite:
        last = {used: step for step in self.steps for used in (step, *step.inputs)}
        lines = [f"def forward(self, {', '.join(x.name for x in self.arguments)}):"]
        for step in self.steps:
            dead = {x.name for x in (step, *step.inputs) if last[x] is step and x.module is None}
            lines += [*step.source.splitlines(), *(f"del {name}" for name in sorted(dead))]
        guards = dict.fromkeys([f"type(self) is {self.constant(kind)}", *self.guards])
        holds = f"def holds(self): return {' and '.join(guards)}\n"
        scope = _execute(holds + "\n    ".join(lines), *self._constants.values())
        return Rewrite(scope["holds"], scope["forward"], len(self.arguments), fusions)


@functools.lru_cache(256)
def _execute(source: str, *constants: tuple[str, Any]) -> dict[str, Any]:
    """Equal blocks share their functions, so that torch.compile can reuse its work on one."""
    scope = dict(constants)
    exec(compile(f"import torch; from math import inf, nan\n{source}", "<fused>", "exec"), scope)
    return scope
