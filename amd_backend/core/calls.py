"""How a function runs: look up the executor, allocate, execute.

Everything that depends only on layouts and options is validated once, when the executor is made.
A call checks only what can change from one to the next: alignment, overlap and writability.
"""

import contextlib
import functools
import math
import operator
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from amd_backend.core.arrays import Array, common_device, describe, is_array, libraries, library_of
from amd_backend.core.binding import Binding
from amd_backend.core.executor import Executor
from amd_backend.core.layout import Layout, layout_from
from amd_backend.core.libraries import dynamo
from amd_backend.core.libraries.library import Library
from amd_backend.core.operands import VECTOR_BYTES, Place
from amd_backend.core.packed import Packed, home_library
from amd_backend.core.ports import out_label
from amd_backend.core.post_ops import PostOp, as_post_ops, operands_of, port_of
from amd_backend.devices.locks import Lock

Out = Array | Mapping[str, Array | None] | None
"""A function's `out`: the main result's array, or arrays by the names of the results."""

Outcome = tuple[dict[str, Array], "Call"]
"""The results by name, and the call that made them."""

# The oldest goes first, however much it is used: keeping track would cost every call.
MAX_CACHED_EXECUTORS = 1024
_cache: dict[tuple[Any, ...], "Call"] = {}
_changing_cache = Lock()
if hasattr(os, "register_at_fork"):  # so that a child is refused a GPU before it allocates on it
    os.register_at_fork(after_in_child=_cache.clear)


class DryRun:
    """Passed as `out`, with the real one inside, it makes a function stop once it has planned."""

    def __init__(self, out: Out) -> None:
        self.out = out


class Planned(Exception):  # noqa: N818 - it is no error
    """How a dry run ends."""

    def __init__(self, executor: Executor, misaligned: Sequence[Place]) -> None:
        self.executor = executor
        self.misaligned = misaligned


class _Extras(NamedTuple):
    """What few calls have. Their arrays follow the inputs: those of `operands`, then of `out`."""

    operands: tuple[str, ...] = ()
    out: tuple[str, ...] = ()
    post_ops: tuple[Any, ...] = ()
    numbers: tuple[tuple[str, type, Any, str], ...] = ()


class Operation:
    """One of the library's functions, as a way to make and run executors.

    build(**layouts, **options, out=, device=) makes the executor. `kept` names the inputs that it
    takes without having been told their layouts. The first `required` inputs cannot be None.
    """

    def __init__(
        self,
        build: Callable[..., Executor],
        main_result: str,
        inputs: tuple[str, ...],
        options: tuple[str, ...],
        kept: tuple[str, ...] = (),
        required: int = 1,
    ) -> None:
        self.build = build
        self.main_result = main_result
        self.inputs = inputs
        self.options = options
        self.kept = kept
        self.required = inputs[:required]
        self._only_out = _Extras(out=(main_result,))

    def run(
        self,
        arrays: tuple[Array | None, ...],
        options: tuple[Any, ...],
        out: Out,
        post_ops: Any = (),
        quantities: Mapping[str, Any] | None = None,
    ) -> Outcome:
        """`quantities` are the arguments that may be either numbers or arrays.

        This is most of the host's time for a call, so what is rare is kept out of its way.
        """
        if dynamo.is_active():
            return dynamo.outside(Operation.run)(self, arrays, options, out, post_ops, quantities)
        extras = None
        results: dict[str, Array] = {}
        if out is not None or quantities or type(post_ops) is not tuple or post_ops:
            extras, operands, results = self._separate(out, post_ops, quantities or {})
            arrays = (*arrays, *operands, *results.values())
        key, addresses = [self, extras, options, *map(type, options)], []
        low_bits = 0
        for array in arrays:
            if array is None:
                key.append(None)
                continue
            library = libraries.get(type(array)) or self._library_of(array, arrays, extras)
            addresses.append(address := library.extend_key(array, key))
            low_bits |= address
        try:
            call = _cache[tuple(key)]
        except (KeyError, TypeError):
            call = None
        if call is None:
            call, arrays, addresses = self._plan(arrays, extras, options)
            low_bits = functools.reduce(operator.or_, addresses)

        binding = call.binding
        if binding.writes_callers_memory:
            binding.check_memory(arrays if call.claims else (), addresses)
        if extras and isinstance(out, DryRun):
            raise Planned(call.executor, binding.misaligned(addresses))
        for name, allocate in call.allocators:
            results[name], address = allocate()
            addresses.append(address)
            low_bits |= address
        queue = binding.run if low_bits % VECTOR_BYTES else binding.run_aligned
        stream = call.current_stream and call.current_stream()
        if call.counts_writes:
            binding.count_writes(arrays)
        if call.lender:
            with call.lender.borrowing(arrays, stream):
                queue(addresses, stream)
        else:
            queue(addresses, stream)
        for name, layout in call.packed:
            results[name] = Packed(results[name], layout)
        return results, call

    def _separate(
        self, out: Out, post_ops: Any, quantities: Mapping[str, Any]
    ) -> tuple[_Extras, list[Array], dict[str, Array]]:
        """These arguments' arrays, and the rest of them in a hashable form."""
        if type(out) in libraries and not quantities and type(post_ops) is tuple and not post_ops:
            return self._only_out, [], {self.main_result: out}
        operands, numbers = {}, []
        for name, value in quantities.items():
            if is_array(value):
                operands[name] = value
            elif value is not None:
                # In a key, a NaN matches only the very same object.
                value = math.nan if isinstance(value, float) and value != value else value
                numbers.append((name, type(value), value, str(value)))  # 0.0 equals -0.0
        steps = as_post_ops(post_ops)
        operands |= operands_of(steps)
        out = out.out if isinstance(out, DryRun) else out
        named = out if isinstance(out, Mapping) else {self.main_result: out}
        results = {name: array for name, array in named.items() if array is not None}
        signatures = tuple(step.signature for step in steps)
        extras = _Extras(tuple(operands), tuple(results), signatures, tuple(numbers))
        return extras, list(operands.values()), results

    def labels(self, extras: _Extras) -> list[str]:
        """What the caller knows each array as."""
        out = (out_label(name, self.main_result) for name in extras.out)
        return [*self.inputs, *extras.operands, *out]

    def _library_of(self, array: Array, arrays: Sequence[Array], extras: _Extras | None) -> Library:
        """For a new kind of array, or something that is none, which takes its name to refuse."""
        pairs = zip(self.labels(extras or _Extras()), arrays, strict=True)
        return library_of(array, next(label for label, other in pairs if other is array))

    def _plan(
        self, given: Sequence[Array | None], extras: _Extras | None, options: tuple[Any, ...]
    ) -> tuple["Call", tuple[Array | None, ...], list[int]]:
        """For a key that is not cached: the call, the arrays to run it on, and their addresses.

        An array whose memory does not hold its values gives way to a copy, which has its own key.
        """
        key, arrays, addresses = [self, extras, options, *map(type, options)], [], []
        for label, array in zip(self.labels(extras or _Extras()), given, strict=True):
            if array is None:
                key.append(None)
            else:
                library = library_of(array, label)
                array = library.materialize(array, label)
                library.extend_key(array, key)
                addresses.append(library.describe(array, label)[1])
            arrays.append(array)
        try:
            call = _cache.get(tuple(key))
        except TypeError:  # an option may not be hashable
            call = None
        if call is None:
            call = Call(self, arrays, extras or _Extras(), options)
            with _changing_cache, contextlib.suppress(TypeError):
                _cache[tuple(key)] = call
                if len(_cache) > MAX_CACHED_EXECUTORS:
                    del _cache[next(iter(_cache))]
        present = [array for array in given if array is not None]
        for slot, label in call.binding.written:  # a copy will not do for these
            library_of(present[slot], label).check_usable(present[slot], label)
        return call, tuple(arrays), addresses


class Call:
    """An executor, and what a function must do round it for these arguments."""

    def __init__(
        self,
        operation: Operation,
        arrays: Sequence[Array | None],
        extras: _Extras,
        options: Sequence[Any],
    ) -> None:
        first = operation.inputs[0]
        pairs = zip(operation.labels(extras), arrays, strict=True)
        named = {n: array for n, array in pairs if array is not None or n in operation.required}
        described = {label: describe(array, label)[0] for label, array in named.items()}
        for label, array in named.items():
            library_of(array, label).check_usable(array, label)
        devices = {label: description[0] for label, description in described.items()}
        device = common_device(devices)
        device.check_process()
        keywords: dict[str, Any] = {
            label: layout_from(description, label)
            for label, description in described.items()
            if label not in operation.kept
        }
        out = {name: keywords.pop(out_label(name, operation.main_result)) for name in extras.out}
        for name, kind, value, _ in extras.numbers:
            if issubclass(kind, Layout):
                raise TypeError(f"{name} is a Layout; it must be a number or an array")
            keywords[name] = value
        steps = [
            PostOp(kind, algorithm, values, keywords.pop(port_of(i), None))
            for i, (kind, algorithm, values, _) in enumerate(extras.post_ops)
        ]
        if any(step.kind == "sum" for step in steps) and operation.main_result not in out:
            raise ValueError("post_ops has a sum, which adds what out holds; give out")
        self.executor = executor = operation.build(
            **keywords,
            **({"post_ops": steps} if steps else {}),
            **dict(zip(operation.options, options, strict=True)),
            out=out,
            device=device,
        )

        produced = executor._ports.produced
        given = [*list(described)[: len(described) - len(out)], *(produced[name] for name in out)]
        for port, description in zip(given, described.values(), strict=True):
            executor._accept(port, description)
        fresh = {n: executor._ports.layouts[port] for n, port in produced.items() if n not in out}
        self.binding = Binding(executor, device, given, [produced[name] for name in fresh])
        library = home_library(named[first])
        self.allocators = [
            (name, library.allocator(device, new.storage, new.nbytes))
            for name, new in fresh.items()
        ]
        self.current_stream = library.current_stream(device)
        kinds = {type(library_of(array, label)) for label, array in named.items()}
        self.claims = any(kind.claim is not Library.claim for kind in kinds)
        homes = {home_library(array) for array in named.values()}
        lenders = (devices[label] for label, array in named.items() if home_library(array).lends)
        self.lender = next(lenders, None)
        self.has_versions = any(home.has_versions for home in homes)
        self.counts_writes = self.has_versions and self.binding.writes_callers_memory
        self.packed = [(name, layout) for name, layout in fresh.items() if layout.is_packed]
