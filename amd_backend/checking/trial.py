"""Runs a problem and checks it: against float64, for stray writes, and for repeatable bits."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from amd_backend.checking.harness import harness
from amd_backend.checking.memory import GUARD_BYTES, POISON, Guarded, download
from amd_backend.checking.outcome import Outcome
from amd_backend.checking.passes import Pass, passes_of
from amd_backend.checking.problem import Alias, ArraySpec, Problem
from amd_backend.checking.records import record_of
from amd_backend.checking.tolerance import Error, Expected, measure
from amd_backend.checking.values import HostArray, random_values
from amd_backend.core.arrays import Array
from amd_backend.core.executor import Executor
from amd_backend.core.layout import Layout
from amd_backend.core.post_ops import port_of
from amd_backend.devices import Device

Values = Mapping[str, HostArray]


class WrongResultError(AssertionError):
    """A primitive did not keep its contract. The message ends with the problem's line."""


def plan(problem: Problem, device: Device) -> Executor:
    """The problem's executor. This allocates nothing, so the problem may be of any size."""
    return passes_of(problem, device)[-1].executor


def bytes_moved(problem: Problem, device: Device) -> int:
    layouts = plan(problem, device).ports.layouts
    return sum(layouts[name].nbytes for name in record_of(problem).traffic(layouts))


def check(problem: Problem, device: Device, values: Values | None = None) -> Error:
    """Runs the problem by its executor and by its function, and returns the main result's error.

    Inputs are random, but for those in `values`.
    """
    trial, again = Trial(problem, device, values), Trial(problem, device, values)
    error = trial.verify()
    trial.verify_guards()
    # Freed at once, so that the function's allocations come out of the pool full of NaN.
    sizes = [memory.layout.nbytes for memory in trial.memory.values()]
    [harness(device).upload(np.full(nbytes, POISON, np.uint8)) for nbytes in sizes].clear()
    by_function = again.call_function()
    bits, other_bits = trial.bits(), again.bits(by_function)
    for name, result in trial.results.items():
        if Layout.of(by_function[name]) != Layout.of(result) or bits[name] != other_bits[name]:
            raise WrongResultError(f"{name} differs between function and executor: {problem}")
    return error


class Trial:
    """A problem's arrays on a device, guarded and ready to execute. Scratch starts as NaN."""

    def __init__(
        self,
        problem: Problem,
        device: Device,
        values: Values | None = None,
        guard_bytes: int = GUARD_BYTES,
    ) -> None:
        self.problem, self.device = problem, device
        self._random = np.random.default_rng(problem.seed)
        self._values, self._guard_bytes = values or {}, guard_bytes
        *earlier, self._pass = passes_of(problem, device)
        self.executor = self._pass.executor
        self.expected: dict[str, Expected] = {}
        self._forward: tuple[Pass, dict[str, Guarded]] | None = None
        inherited: dict[str, Guarded] = {}
        for forward in earlier:
            memory = self._stage(forward, {})
            forward.execute(_arrays(memory))
            for port in forward.ports.written:
                memory[port].settle()
            self._forward = forward, memory
            inherited = memory | {n: memory[port] for n, port in forward.ports.produced.items()}
        self.memory = self._stage(self._pass, inherited)
        self._inherited = [name for name in self.memory if self.memory[name] is inherited.get(name)]

    @property
    def memories(self) -> list[dict[str, Guarded]]:
        """The arrays of each pass."""
        return [self._forward[1], self.memory] if self._forward else [self.memory]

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
                kind = layout.shape, layout.element
                values = random_values(port, *kind, self._random, self.problem.data)
                values = self._values.get(port, values)
                memory[port] = Guarded(self.device, spec, values, self._guard_bytes)
        return memory

    def execute(self, arrays: Mapping[str, Array] | None = None) -> None:
        """On the trial's own arrays, or on others like them."""
        self._pass.execute(arrays or _arrays(self.memory))

    def execute_all(self) -> None:
        """With any forward pass first."""
        if self._forward:
            self._forward[0].execute(_arrays(self._forward[1]))
        self.execute()

    @property
    def results(self) -> dict[str, Array]:
        """The results and the inputs that are updated, under the function's names for them."""
        ports = self._pass.ports
        names = {port: name for name, port in ports.produced.items()}
        written = [port for port in ports.layouts if port in ports.written and port != "scratch"]
        return {names.get(port, port): self.memory[port].array for port in written}

    def bits(self, results: Mapping[str, Array] | None = None) -> dict[str, bytes]:
        """Of its own results or of others like them, without the gaps in a workspace."""
        arrays = self.results if results is None else results
        bits = {name: download(self.device, array).tobytes() for name, array in arrays.items()}
        if whole := bits.get("workspace"):
            parts = self.executor.partition.values()
            bits["workspace"] = b"".join(whole[start : start + size] for start, size in parts)
        return bits

    def verify(self, widen: Callable[[Array], Any] | None = None) -> Error:
        """Executes, and compares with float64. `widen` may keep the reference on the device."""
        widen = widen or (lambda array: download(self.device, array).astype(np.float64))
        with np.errstate(all="ignore"):
            arguments = self._reference_arguments(widen)
            self.execute()
            got = {name: widen(a) for name, a in self.results.items() if name != "workspace"}
            self.expected = expected = self._pass.record.expect(
                Outcome(arguments, got, self.executor)
            )
        errors = {}
        for name, values in got.items():  # the workspace is opaque: backward is its check
            element = Layout.of(self.results[name]).element
            errors[name] = error = measure(values, element, expected[name])
            if error.ratio > 1:
                raise WrongResultError(
                    f"{name} is off by up to {error.largest:.3g}, {error.ratio:.3g} times its "
                    f"tolerance: {self.problem}"
                )
        return errors.get(self._pass.ports.main_result) or next(iter(errors.values()))

    def _reference_arguments(self, widen: Callable[[Array], Any]) -> dict[str, Any]:
        def argument(port: str) -> Any:
            """A seed stays an integer: float64 would lose some of its bits."""
            array = self.memory[port].array
            return download(self.device, array) if port in seeds else widen(array)

        steps = enumerate(self._pass.ports.post_ops)
        seeds = {port_of(index) for index, op in steps if op.kind == "dropout"}
        arguments = {}
        if self._forward:
            forward, memory = self._forward
            arguments = forward.keywords(lambda port: widen(memory[port].array))
            arguments["y"] = widen(memory["y"].array)
            arguments["x"] = widen((memory | self.memory)["x"].array)
        arguments |= self._pass.keywords(argument)
        return arguments | {port: widen(self.memory[port].array) for port in self._implied_inputs()}

    def verify_guards(self) -> None:
        written = {id(self.memory[port]) for port in self._pass.ports.written}
        for port, memory in self.memory.items():
            if not memory.is_intact(id(memory) in written):
                raise WrongResultError(f"memory in or round {port} is wrong: {self.problem}")

    def call_function(self) -> dict[str, Array]:
        """Runs the problem through the public functions, and returns what `results` would."""
        arguments = self._pass.keywords(lambda port: self.memory[port].array)
        arguments |= {port: self.memory[port].array for port in self._implied_inputs()}
        if self._forward is None:
            record = self._pass.record
            function = record.function if arguments.pop("training", True) else record.inference
            returned = function(**arguments)
            if record.results_of:
                return record.results_of(returned)
            main, rest = returned if isinstance(returned, tuple) else (returned, returned)
            given = arguments | (out if isinstance(out := arguments.get("out"), dict) else {})
            given |= {"indices": rest}  # which pool returns as they are
            results = {name: getattr(rest, name, given.get(name)) for name in self.results}
            return results | {record.main_result: getattr(main, record.main_result, main)}
        forward, memory = self._forward
        *_, saved = forward.record.function(**forward.keywords(lambda port: memory[port].array))
        gradients = self._pass.record.function(saved=saved, **arguments)
        if results_of := self._pass.record.results_of:
            return results_of(gradients)
        return {name: getattr(gradients, name) for name in self.results}

    def _implied_inputs(self) -> list[str]:
        """Those that the problem leaves to their default layout, such as dy."""
        known = {*self._pass.ports.produced.values(), *self._inherited, *self._pass.arrays_by_port}
        return [port for port in self.memory if port not in known]


def _arrays(memory: Mapping[str, Guarded]) -> dict[str, Array]:
    return {port: guarded.array for port, guarded in memory.items()}
