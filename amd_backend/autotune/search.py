"""Search: from the default plan, one or two changes at a time, for as long as that gains."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

from amd_backend.core.op import Op
from amd_backend.core.plan import Kernels, LibraryCall, Plan
from amd_backend.core.program import Program
from amd_backend.core.tuning import CHOICES, Configuration, ProblemClass, are_related
from amd_backend.devices import BackendError, Target
from amd_backend.devices.source import Source

_MAX_ROUNDS = 5
_STEP_GAIN = 1.01
"""Less than this is noise."""
_MIN_SPEEDUP = 1.02
"""Less is not worth the risk of losing at the class's other sizes."""
_CONFIRMATIONS = 3


class Bench(Protocol):
    def load(self, program: Program) -> None:
        """Compiles its kernels, and launches none."""

    def agrees(self, program: Program) -> bool:
        """Whether its results are those of the first program that was given."""

    def seconds(self, program: Program) -> float: ...


class Search:
    def __init__(
        self,
        op: Op,
        kind: ProblemClass,
        target: Target,
        bench: Bench,
        compile_ahead: Callable[[Iterable[Source]], None],
    ) -> None:
        self._op, self._kind, self._target = op, kind, target
        self._bench, self._compile_ahead = bench, compile_ahead
        self._times: dict[object, float] = {}
        self.wrong: list[Configuration] = []
        self.unbuilt: list[tuple[Configuration, BackendError]] = []

    @property
    def tried(self) -> int:
        return len(self._times)

    def run(self) -> tuple[Configuration, float]:
        """The winner, and how many times as fast as the default it is."""
        best = Configuration()
        for _ in range(_MAX_ROUNDS):
            changes = list(self._changes(best))
            better = self._improved(best, changes) or self._improved(
                best, self._pairs(best, changes)
            )
            if not better:
                break
            best = better
        speedup = self._confirmed(best) if best != Configuration() else 1
        return (best, speedup) if speedup >= _MIN_SPEEDUP else (Configuration(), 1)

    def _improved(self, start: Configuration, changes: list[Configuration]) -> Configuration | None:
        """With those of the changes that gain, the best first. None if none does."""
        best, (least,) = start, self._measure([start])
        times = self._measure([start | change for change in changes])
        gains = [n for n in range(len(changes)) if times[n] * _STEP_GAIN < least]
        for n in sorted(gains, key=times.__getitem__):
            (seconds,) = self._measure([best | changes[n]])
            if seconds * _STEP_GAIN < least:
                best, least = best | changes[n], seconds
        return best if gains else None

    def _pairs(self, best: Configuration, changes: list[Configuration]) -> list[Configuration]:
        """A setting may do nothing until another has changed, as with a tile and its registers."""
        own = _fingerprint(self._program(best))
        idle = [each for each in changes if _fingerprint(self._program(best | each)) == own]
        return [
            first | second
            for first in changes
            if first not in idle
            for second in idle
            if are_related(*first.settings, *second.settings)
        ]

    def _changes(self, best: Configuration) -> Iterator[Configuration]:
        """Most leave a given plan as it is."""
        for name in self._kind.variants or self._op.variant_names:
            if self._op.plan_in(best | Configuration(name), self._target).variant == name:
                yield Configuration(name)
        for name, values in CHOICES.items():
            yield from (Configuration("", {name: value}) for value in values if len(values) > 1)

    def _measure(self, configurations: list[Configuration]) -> list[float]:
        """Each distinct plan is checked and timed once. One that is wrong takes for ever."""
        programs = [self._program(each) for each in configurations]
        keys = [_fingerprint(program) for program in programs]
        new = {k: n for n, k in reversed(list(enumerate(keys))) if k not in self._times}
        self._compile_ahead(m.source for n in new.values() for m in programs[n].modules)
        for key, n in new.items():
            self._times[key] = self._time(configurations[n], programs[n])
        return [self._times[key] for key in keys]

    def _time(self, configuration: Configuration, program: Program) -> float:
        try:
            self._bench.load(program)
        except BackendError as error:
            if not self._times:  # the default, which the caller needs
                raise
            self.unbuilt.append((configuration, error))
            return math.inf
        if self._bench.agrees(program):
            return self._bench.seconds(program)
        self.wrong.append(configuration)
        return math.inf

    def _confirmed(self, best: Configuration) -> float:
        """The least of many noisy times flatters its plan, so both are timed again, in turns."""
        both = self._program(Configuration()), self._program(best)
        turns = [[self._bench.seconds(each) for each in both] for _ in range(_CONFIRMATIONS)]
        return min(turn[0] for turn in turns) / min(turn[1] for turn in turns)

    def _program(self, configuration: Configuration) -> Program:
        plan = self._op.plan_in(configuration, self._target)
        return Program(Plan(plan.steps), self._target)


def _fingerprint(program: Program) -> object:
    modules = tuple((module.source, module.arguments) for module in program.modules)
    return modules, tuple(
        tuple(step.launches) if isinstance(step, Kernels) else step.name
        for step in program.plan.steps
        if isinstance(step, Kernels | LibraryCall)
    )
