"""How a function runs: look up the executor, allocate, execute.

Everything that depends only on layouts and options is validated once, when the executor is made.
A call checks only what can change from one to the next: alignment, overlap and writability.
"""

import functools
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

from amd_backend.core.arrays import Array, Description, describe, is_array
from amd_backend.core.executor import Executor
from amd_backend.core.layout import Layout, layout_from
from amd_backend.core.packed import Packed
from amd_backend.core.ports import out_label
from amd_backend.core.post_ops import PostOp, as_post_ops, operands_of, port_of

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
        self,
        inputs: dict[str, Array | None],
        options: tuple[Any, ...],
        out: Out,
        post_ops: Any = (),
        **quantities: Any,
    ) -> Outcome:
        """`quantities` are the arguments that may be either numbers or arrays."""
        options = (_separate(post_ops, quantities, inputs), *options)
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
        for name, layout in call.packed:
            results[name] = Packed(results[name], layout)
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


_Extras = tuple[tuple[Any, ...], tuple[tuple[str, type, Any, str], ...]]


def _separate(post_ops: Any, quantities: Mapping[str, Any], inputs: dict[str, Any]) -> _Extras:
    """Moves these arguments' arrays to `inputs`, and returns the rest in a hashable form."""
    numbers = []
    for name, value in quantities.items():
        if value is not None:
            if is_array(value):
                inputs[name] = value
            else:
                numbers.append((name, type(value), value, str(value)))  # 0.0 equals -0.0
    if type(post_ops) is tuple and not post_ops:
        return (), tuple(numbers)
    steps = as_post_ops(post_ops)
    inputs |= operands_of(steps)
    return tuple(step.signature for step in steps), tuple(numbers)


_Described = tuple[tuple[str, Description], ...]


class _Call:
    """An executor, and what a function must do round it for these arguments."""

    def __init__(
        self,
        operation: Operation,
        inputs: _Described,
        out: _Described,
        extras: _Extras,
        *options: Any,
    ) -> None:
        labels = {name: out_label(name, operation.main_result) for name, _ in out}
        first, (device, *_) = inputs[0]
        for name, (other, *_) in [*inputs, *((labels[name], d) for name, d in out)]:
            if other.name != device.name:
                raise ValueError(
                    f"{name} is on {other}, but {first} is on {device}; all the arrays must be "
                    "on one device"
                )
        keywords: dict[str, Any] = {
            name: layout_from(d, name) for name, d in inputs if name not in operation.kept
        }
        signatures, numbers = extras
        for name, kind, value, _ in numbers:
            if issubclass(kind, Layout):
                raise TypeError(f"{name} is a Layout; it must be a number or an array")
            keywords[name] = value
        steps = [
            PostOp(kind, algorithm, values, keywords.pop(port_of(i), None))
            for i, (kind, algorithm, values, _) in enumerate(signatures)
        ]
        if any(step.kind == "sum" for step in steps) and operation.main_result not in labels:
            raise ValueError("post_ops has a sum, which adds what out holds; give out")
        self.executor = executor = operation.build(
            **keywords,
            **({"post_ops": steps} if steps else {}),
            **dict(zip(operation.options, options, strict=True)),
            out={name: layout_from(d, labels[name]) for name, d in out},
            device=device,
        )
        self.ports = executor._ports.produced
        given = [*inputs, *((self.ports[name], description) for name, description in out)]
        self.layouts = {port: executor._accept(port, description) for port, description in given}
        self.writes_callers_memory = not executor._ports.written.isdisjoint(self.layouts)
        self.blank_addresses = executor._ports.blank_addresses
        fresh = {
            name: executor._ports.layouts[port]
            for name, port in self.ports.items()
            if port not in self.layouts
        }
        self.allocations = [
            (n, self.ports[n], (*new.storage, new.nbytes)) for n, new in fresh.items()
        ]
        self.packed = [(name, layout) for name, layout in fresh.items() if layout.is_packed]


_cached_call = functools.lru_cache(MAX_CACHED_EXECUTORS, typed=True)(_Call)


def _hashable(key: Hashable) -> bool:
    try:
        hash(key)
    except TypeError:
        return False
    return True
