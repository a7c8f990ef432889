"""How a function runs: look up the executor, allocate, execute.

Everything that depends only on layouts and options is validated once, when the executor is made.
A call checks only what can change from one to the next: alignment, overlap and writability.
"""

import functools
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

from amd_backend.core.arrays import Array, Description, describe
from amd_backend.core.executor import Executor
from amd_backend.core.layout import Layout, layout_from
from amd_backend.core.ports import out_label

Out = Array | Mapping[str, Array | None] | None
"""A function's `out`: the main result's array, or arrays by the names of the results."""

MAX_CACHED_EXECUTORS = 1024


class Outcome(NamedTuple):
    executor: Executor
    results: dict[str, Array]
    addresses: dict[str, int]


class DryRun:
    """Passed as `out`, with the real one inside, it makes a function stop once it has planned."""

    def __init__(self, out: Out) -> None:
        self.out = out


class Planned(Exception):  # noqa: N818 - it is no error
    """How a dry run ends."""

    def __init__(self, executor: Executor, addresses: dict[str, int]) -> None:
        self.executor = executor
        self.addresses = addresses


class Operation:
    """One of the library's functions, as a way to make and run executors.

    build(**layouts, **options, out=, device=) makes the executor. `kept` names the arrays that it
    takes without having been told their layouts.
    """

    def __init__(
        self,
        build: Callable[..., Executor],
        main_result: str,
        options: tuple[str, ...],
        kept: tuple[str, ...] = (),
    ) -> None:
        self.build = build
        self.main_result = main_result
        self.options = options
        self.kept = kept

    def __call__(
        self, inputs: dict[str, Array | None], options: tuple[Any, ...], out: Out
    ) -> Outcome:
        dry = out if isinstance(out, DryRun) else None
        call, results, addresses = self._look_up(inputs, options, dry.out if dry else out)
        executor = call.executor
        if call.writes_callers_memory:
            given = inputs | {call.ports[name]: array for name, array in results.items()}
            executor._check_memory(given, call.layouts, addresses)
        if dry:
            executor._ports.check_alignment(addresses)
            raise Planned(executor, addresses)
        allocate = executor._device.allocate
        for name, port, arguments in call.allocations:
            results[name], addresses[port] = allocate(*arguments)
        executor._run(addresses, None)
        return Outcome(executor, results, addresses)

    def _look_up(
        self, inputs: dict[str, Array | None], options: tuple[Any, ...], out: Out
    ) -> tuple["_Call", dict[str, Array], dict[str, int]]:
        addresses = {}
        described: list[tuple[str, Description]] = []
        for name, array in inputs.items():
            if array is not None or not described:  # the first input is never optional
                description, addresses[name] = describe(array, name)
                described.append((name, description))

        results, out_addresses, out_described = {}, {}, []
        if out is not None:
            for name, array in (
                out.items() if isinstance(out, Mapping) else [(self.main_result, out)]
            ):
                if array is not None:
                    label = out_label(name, self.main_result)
                    description, out_addresses[name] = describe(array, label)
                    out_described.append((name, description))
                    results[name] = array

        key: tuple[Any, ...] = (self, tuple(described), tuple(out_described), *options)
        try:
            call = _cached_call(*key)
        except TypeError:
            if _hashable(key):
                raise
            call = _Call(*key)
        addresses = call.blank_addresses | addresses
        for name, address in out_addresses.items():
            addresses[call.ports[name]] = address
        return call, results, addresses


_Described = tuple[tuple[str, Description], ...]


class _Call:
    """An executor, and what a function must do round it for these arguments."""

    def __init__(
        self, operation: Operation, inputs: _Described, out: _Described, *options: Any
    ) -> None:
        labels = {name: out_label(name, operation.main_result) for name, _ in out}
        first, (device, *_) = inputs[0]
        for name, (other, *_) in [*inputs, *((labels[name], d) for name, d in out)]:
            if other.name != device.name:
                raise ValueError(
                    f"{name} is on {other}, but {first} is on {device}; all the arrays must be "
                    "on one device"
                )
        self.executor = executor = operation.build(
            **{name: layout_from(d, name) for name, d in inputs if name not in operation.kept},
            **dict(zip(operation.options, options, strict=True)),
            out={name: layout_from(d, labels[name]) for name, d in out},
            device=device,
        )
        self.ports = executor._ports.produced
        given = [*inputs, *((self.ports[name], description) for name, description in out)]
        self.layouts = {port: executor._accept(port, description) for port, description in given}
        self.writes_callers_memory = not executor._ports.written.isdisjoint(self.layouts)
        self.blank_addresses = executor._ports.blank_addresses
        self.allocations = [
            (name, port, _allocation(executor._ports.layouts[port]))
            for name, port in self.ports.items()
            if port not in self.layouts
        ]


_cached_call = functools.lru_cache(MAX_CACHED_EXECUTORS, typed=True)(_Call)


def _allocation(layout: Layout) -> tuple[Any, ...]:
    return layout.shape, layout.element.numpy, layout.byte_strides, layout.nbytes


def _hashable(key: Hashable) -> bool:
    try:
        hash(key)
    except TypeError:
        return False
    return True
