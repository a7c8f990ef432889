"""Runs a problem and checks it: against float64, for stray writes, and for repeatable bits."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from amd_backend.checking.memory import GUARD_BYTES, Guarded, random_values
from amd_backend.checking.problem import Alias, ArraySpec, Problem
from amd_backend.checking.record import Primitive
from amd_backend.checking.records import record_of
from amd_backend.checking.tolerance import Error, measure
from amd_backend.core.arrays import Array
from amd_backend.core.executor import Executor
from amd_backend.core.layout import Layout
from amd_backend.devices import Device

Values = Mapping[str, np.ndarray[Any, Any]]


class WrongResultError(AssertionError):
    """A primitive did not keep its contract. The message ends with the problem's line."""


def plan(problem: Problem, device: Device) -> Executor:
    """The problem's executor. This allocates nothing, so the problem may be of any size."""
    return _Passes(problem, device).executor


def bytes_moved(problem: Problem, device: Device) -> int:
    layouts = plan(problem, device)._ports.layouts
    return sum(layouts[name].nbytes for name in record_of(problem).traffic)


def check(problem: Problem, device: Device, seed: int = 0, values: Values | None = None) -> Error:
    """Runs the problem by its executor and by its function, and returns the main result's error.

    Inputs are random, but for those in `values`.
    """
    trial = Trial(problem, device, seed, values)
    error = trial.verify()
    trial.verify_guards()
    by_executor = {name: device.download(array) for name, array in trial.results.items()}
    by_function = Trial(problem, device, seed, values).call_function()
    for name, result in by_executor.items():
        other = device.download(by_function[name])
        if Layout.of(other) != Layout.of(result) or other.tobytes() != result.tobytes():
            raise WrongResultError(f"{name} differs between function and executor: {problem}")
    return error


class _Passes:
    """A problem's executor, and that of the forward pass before it if there is one."""

    def __init__(self, problem: Problem, device: Device) -> None:
        self.record = record = record_of(problem)
        self.forward_arguments, self.arguments = record.divide(problem.arguments)
        self.forward: Executor | None = None
        if record.forward is None:
            self.executor = record.executor(**_layouts(self.arguments), device=device)
        else:
            self.forward = record.forward.executor(
                **_layouts(self.forward_arguments), device=device
            )
            self.executor = record.executor(self.forward, **_layouts(self.arguments))


class Trial:
    """A problem's arrays on a device, guarded and ready to execute. Scratch starts as NaN."""

    def __init__(
        self,
        problem: Problem,
        device: Device,
        seed: int = 0,
        values: Values | None = None,
        guard_bytes: int = GUARD_BYTES,
    ) -> None:
        self.problem, self.device, self._guard_bytes = problem, device, guard_bytes
        self._random, self._values = np.random.default_rng(seed), values or {}
        self._passes = passes = _Passes(problem, device)
        self.executor = passes.executor
        self._earlier: dict[str, Guarded] = {}
        if passes.forward is not None:
            self._earlier = self._stage(passes.forward, passes.forward_arguments, {})
            passes.forward.execute(**_arrays(self._earlier))
        made = passes.forward._ports.produced if passes.forward else {}
        inherited = self._earlier | {name: self._earlier[port] for name, port in made.items()}
        self.memory = self._stage(self.executor, passes.arguments, inherited)
        self._inherited = [name for name in self.memory if self.memory[name] is inherited.get(name)]

    def _stage(
        self, executor: Executor, arguments: Mapping[str, Any], inherited: Mapping[str, Guarded]
    ) -> dict[str, Guarded]:
        ports = executor._ports
        memory: dict[str, Guarded] = {}
        given = _by_port(executor, arguments)
        for port, layout in ports.layouts.items():
            spec = given.get(port, ArraySpec(layout))
            if isinstance(spec, Alias):
                memory[port] = memory[spec.argument]
            elif port in ports.produced.values():
                memory[port] = Guarded(self.device, spec, None, self._guard_bytes)
            elif port in inherited and port not in given:
                memory[port] = inherited[port]
            else:
                values = random_values(port, layout.shape, layout.element, self._random)
                values = self._values.get(port, values)
                memory[port] = Guarded(self.device, spec, values, self._guard_bytes)
        return memory

    @property
    def arrays(self) -> dict[str, Array]:
        """The arguments of `executor.execute`."""
        return _arrays(self.memory)

    @property
    def results(self) -> dict[str, Array]:
        """The results and the inputs that are updated, under the function's names for them."""
        ports = self.executor._ports
        names = {port: name for name, port in ports.produced.items()}
        written = [port for port in ports.layouts if port in ports.written and port != "scratch"]
        return {names.get(port, port): self.memory[port].array for port in written}

    def verify(self, widen: Callable[[Array], Any] | None = None) -> Error:
        """Executes, and compares with float64. `widen` may keep the reference on the device."""
        widen = widen or (lambda array: self.device.download(array).astype(np.float64))
        passes = self._passes
        arrays = {name: m for name, m in self._earlier.items() if name in passes.forward_arguments}
        arrays |= {name: m for name, m in self._earlier.items() if name == "y"}
        arrays |= {name: self.memory[name] for name in self._own_inputs()}
        with np.errstate(all="ignore"):
            arguments = {name: widen(memory.array) for name, memory in arrays.items()}
            real = self.executor._choice.plan.real
            expected = passes.record.expect({**self.problem.arguments, **arguments}, real)
        self.executor.execute(**self.arrays)

        errors = {}
        for name, array in self.results.items():
            if name != "workspace":  # opaque: the backward pass is its check
                errors[name] = error = measure(
                    widen(array), Layout.of(array).element, expected[name]
                )
                if error.share > 1:
                    raise WrongResultError(
                        f"{name} is off by up to {error.largest:.3g}, {error.share:.3g} times its "
                        f"tolerance: {self.problem}"
                    )
        return errors[self.executor._ports.main_result]

    def verify_guards(self) -> None:
        written = {id(self.memory[port]) for port in self.executor._ports.written}
        for port, memory in self.memory.items():
            if not memory.is_intact(id(memory) in written or port in self._inherited):
                raise WrongResultError(f"memory in or round {port} was changed: {self.problem}")

    def call_function(self) -> dict[str, Array]:
        """Runs the problem through the public functions, and returns what `results` would."""
        passes, record = self._passes, self._passes.record
        arguments = self._keywords(passes.arguments, self.executor, self.memory)
        arguments |= {name: self.memory[name].array for name in self._own_inputs()}
        if record.forward is not None and passes.forward is not None:
            earlier = self._keywords(passes.forward_arguments, passes.forward, self._earlier)
            arguments["saved"] = record.forward.function(**earlier)[1]
        return _named_results(record, record.function(**arguments), arguments, self.results)

    def _own_inputs(self) -> list[str]:
        produced = self.executor._ports.produced.values()
        return [
            port for port in self.memory if port not in produced and port not in self._inherited
        ]

    @staticmethod
    def _keywords(
        arguments: Mapping[str, Any], executor: Executor, memory: Mapping[str, Guarded]
    ) -> dict[str, Any]:
        def real(name: str, value: Any) -> Any:
            is_array = isinstance(value, ArraySpec | Alias)
            return memory[_port(executor, name)].array if is_array else value

        return _nest_out({name: real(name, value) for name, value in arguments.items()})


def _named_results(
    record: Primitive, returned: Any, arguments: Mapping[str, Any], like: Mapping[str, Array]
) -> dict[str, Array]:
    main, rest = returned if isinstance(returned, tuple) else (returned, None)
    if record.forward is not None:
        return {name: getattr(returned, name) for name in like}
    return {
        name: main
        if name == "y"
        else getattr(rest, name)
        if hasattr(rest, name)
        else arguments[name]
        for name in like
    }


def _arrays(memory: Mapping[str, Guarded]) -> dict[str, Array]:
    return {port: guarded.array for port, guarded in memory.items()}


def _port(executor: Executor, argument: str) -> str:
    head, _, result = argument.partition(".")
    ports = executor._ports
    return ports.produced[result or ports.main_result] if head == "out" else argument


def _by_port(executor: Executor, arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {_port(executor, name): value for name, value in arguments.items()}


def _layouts(arguments: Mapping[str, Any]) -> dict[str, Any]:
    def layout(value: Any) -> Any:
        value = arguments[value.argument] if isinstance(value, Alias) else value
        return value.layout if isinstance(value, ArraySpec) else value

    return _nest_out({name: layout(value) for name, value in arguments.items()})


def _nest_out(arguments: dict[str, Any]) -> dict[str, Any]:
    """Gathers `out.name` entries into one dict, whose main result is dx if there is a dy."""
    entries = {name[4:]: value for name, value in arguments.items() if name.startswith("out.")}
    if not entries:
        return arguments
    if "out" in arguments:
        entries["dx" if "dy" in arguments else "y"] = arguments["out"]
    return {n: value for n, value in arguments.items() if not n.startswith("out.")} | {
        "out": entries
    }
