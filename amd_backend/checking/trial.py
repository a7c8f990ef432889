"""Runs a problem and checks it: against float64, for stray writes, and for repeatable bits."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from amd_backend.checking.memory import GUARD_BYTES, Guarded, HostArray, download, random_values
from amd_backend.checking.passes import Pass, passes_of
from amd_backend.checking.problem import Alias, ArraySpec, Problem
from amd_backend.checking.records import record_of
from amd_backend.checking.tolerance import Error, measure
from amd_backend.core.arrays import Array
from amd_backend.core.dtypes import DType
from amd_backend.core.executor import Executor
from amd_backend.core.layout import Layout
from amd_backend.devices import Device

Values = Mapping[str, HostArray]
Generator = Callable[[str, tuple[int, ...], DType, np.random.Generator], HostArray]


class WrongResultError(AssertionError):
    """A primitive did not keep its contract. The message ends with the problem's line."""


def plan(problem: Problem, device: Device) -> Executor:
    """The problem's executor. This allocates nothing, so the problem may be of any size."""
    return passes_of(problem, device)[-1].executor


def bytes_moved(problem: Problem, device: Device) -> int:
    layouts = plan(problem, device)._ports.layouts
    return sum(layouts[name].nbytes for name in record_of(problem).traffic if name in layouts)


def check(problem: Problem, device: Device, seed: int = 0, values: Values | None = None) -> Error:
    """Runs the problem by its executor and by its function, and returns the main result's error.

    Inputs are random, but for those in `values`.
    """
    trial = Trial(problem, device, seed, values)
    error = trial.verify()
    trial.verify_guards()
    by_function = Trial(problem, device, seed, values).call_function()
    for name, result in trial.results.items():
        other = by_function[name]
        same_bits = download(device, other).tobytes() == download(device, result).tobytes()
        if Layout.of(other) != Layout.of(result) or not same_bits:
            raise WrongResultError(f"{name} differs between function and executor: {problem}")
    return error


class Trial:
    """A problem's arrays on a device, guarded and ready to execute. Scratch starts as NaN."""

    def __init__(
        self,
        problem: Problem,
        device: Device,
        seed: int = 0,
        values: Values | None = None,
        guard_bytes: int = GUARD_BYTES,
        generate: Generator = random_values,
    ) -> None:
        self.problem, self.device = problem, device
        self._random, self._generate = np.random.default_rng(seed), generate
        self._values, self._guard_bytes = values or {}, guard_bytes
        *earlier, self._pass = passes_of(problem, device)
        self.executor = self._pass.executor
        self._forward: tuple[Pass, dict[str, Guarded]] | None = None
        inherited: dict[str, Guarded] = {}
        for forward in earlier:
            memory = self._stage(forward, {})
            forward.execute(_arrays(memory))
            self._forward = forward, memory
            inherited = memory | {
                name: memory[port] for name, port in forward.ports.produced.items()
            }
        self.memory = self._stage(self._pass, inherited)
        self._inherited = [name for name in self.memory if self.memory[name] is inherited.get(name)]

    def _stage(self, a_pass: Pass, inherited: Mapping[str, Guarded]) -> dict[str, Guarded]:
        ports, given = a_pass.ports, a_pass.arrays_by_port
        sums = any(op.kind == "sum" for op in ports.post_ops)
        memory: dict[str, Guarded] = {}
        for port, layout in ports.layouts.items():
            spec = given.get(port, ArraySpec(layout))
            if isinstance(spec, Alias):
                memory[port] = memory[spec.argument]
            elif port in ports.produced.values() and not (sums and port == ports.main_result):
                memory[port] = Guarded(self.device, spec, None, self._guard_bytes)
            elif port in inherited and port not in given:
                memory[port] = inherited[port]
            else:
                values = self._generate(port, layout.shape, layout.element, self._random)
                values = self._values.get(port, values)
                memory[port] = Guarded(self.device, spec, values, self._guard_bytes)
        return memory

    def execute(self, arrays: Mapping[str, Array] | None = None) -> None:
        """On the trial's own arrays, or on others like them."""
        self._pass.execute(arrays or _arrays(self.memory))

    @property
    def results(self) -> dict[str, Array]:
        """The results and the inputs that are updated, under the function's names for them."""
        ports = self._pass.ports
        names = {port: name for name, port in ports.produced.items()}
        written = [port for port in ports.layouts if port in ports.written and port != "scratch"]
        return {names.get(port, port): self.memory[port].array for port in written}

    def verify(self, widen: Callable[[Array], Any] | None = None) -> Error:
        """Executes, and compares with float64. `widen` may keep the reference on the device."""
        widen = widen or (lambda array: download(self.device, array).astype(np.float64))
        with np.errstate(all="ignore"):
            arguments = self._reference_arguments(widen)
            self.execute()
            got = {name: widen(a) for name, a in self.results.items() if name != "workspace"}
            expected = self._pass.record.expect(arguments, got, self.executor)
        errors = {}
        for name, values in got.items():  # the workspace is opaque: backward is its check
            errors[name] = error = measure(
                values, Layout.of(self.results[name]).element, expected[name]
            )
            if error.share > 1:
                raise WrongResultError(
                    f"{name} is off by up to {error.largest:.3g}, {error.share:.3g} times its "
                    f"tolerance: {self.problem}"
                )
        return errors[self._pass.ports.main_result]

    def _reference_arguments(self, widen: Callable[[Array], Any]) -> dict[str, Any]:
        arguments = {}
        if self._forward:
            forward, memory = self._forward
            arguments = forward.keywords(lambda port: widen(memory[port].array))
            arguments["y"] = widen(memory["y"].array)
            arguments["x"] = widen(self.memory["x"].array)
        arguments |= self._pass.keywords(lambda port: widen(self.memory[port].array))
        return arguments | {port: widen(self.memory[port].array) for port in self._implied_inputs()}

    def verify_guards(self) -> None:
        written = {id(self.memory[port]) for port in self._pass.ports.written}
        for port, memory in self.memory.items():
            if not memory.is_intact(id(memory) in written or port in self._inherited):
                raise WrongResultError(f"memory in or round {port} is wrong: {self.problem}")

    def call_function(self) -> dict[str, Array]:
        """Runs the problem through the public functions, and returns what `results` would."""
        arguments = self._pass.keywords(lambda port: self.memory[port].array)
        arguments |= {port: self.memory[port].array for port in self._implied_inputs()}
        if self._forward is None:
            returned = self._pass.record.function(**arguments)
            y, saved = returned if isinstance(returned, tuple) else (returned, None)
            return {name: getattr(saved, name, arguments.get(name)) for name in self.results} | {
                "y": y
            }
        forward, memory = self._forward
        _, saved = forward.record.function(**forward.keywords(lambda port: memory[port].array))
        gradients = self._pass.record.function(saved=saved, **arguments)
        return {name: getattr(gradients, name) for name in self.results}

    def _implied_inputs(self) -> list[str]:
        """Those that the problem leaves to their default layout, such as dy."""
        known = {*self._pass.ports.produced.values(), *self._inherited, *self._pass.arrays_by_port}
        return [port for port in self.memory if port not in known]


def _arrays(memory: Mapping[str, Guarded]) -> dict[str, Array]:
    return {port: guarded.array for port, guarded in memory.items()}
