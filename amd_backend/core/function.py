"""How a function runs: it looks up an executor and its binding, or makes them, and calls that.

Everything that depends only on layouts and options is validated once, when the Op is made.
A call checks only what can change from one to the next: alignment, overlap and writability.
"""

import contextlib
import copy
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, get_args

from amd_backend.core import watching
from amd_backend.core.arrays import Array, common_device, describe, is_array, libraries, library_of
from amd_backend.core.binding import Binding
from amd_backend.core.executor import Executor
from amd_backend.core.layout import Layout, layout_from
from amd_backend.core.libraries import dynamo
from amd_backend.core.libraries.library import UNCACHEABLE
from amd_backend.core.nesting import flattened, nested
from amd_backend.core.op import Op
from amd_backend.core.options import is_number, python_number
from amd_backend.core.ports import listed_port, out_label
from amd_backend.core.post_ops import PostOp, as_post_ops, operands_of, port_of
from amd_backend.devices.locks import Lock

Out = Array | Mapping[str, Array | None] | None
"""A function's `out`: the main result's array, or arrays by the names of the results."""


class Call(NamedTuple):
    executor: Executor
    binding: Binding


class _Optional(NamedTuple):
    """The post-ops' signatures and ports, and the names in `out`. Their arrays follow the rest."""

    post_ops: tuple[Any, ...] = ()
    ports: tuple[str, ...] = ()
    out: tuple[str, ...] = ()


# The oldest goes first, however much it is used: keeping track would cost every call.
MAX_CACHED_EXECUTORS = 1024
_cache: dict[tuple[Any, ...], Call] = {}
_changing_cache = Lock()
if hasattr(os, "register_at_fork"):  # so that a child is refused a GPU before it allocates on it
    os.register_at_fork(after_in_child=_cache.clear)

FUNCTIONS: dict[Callable[..., Any], "Function"] = {}
"""What stands behind each public function."""


class Function:
    """Runs an Op on arrays. `fixed` has the fields that are the same in every call.

    The arguments are a public function's, or are given by name. Those that the Op takes as Layouts
    are the `operands`, as are the arrays of a `saved`. The others are the `options`. `run` takes
    each kind in the order of the arguments. `op` is an Op's class, or a function that makes one.
    """

    def __init__(
        self, arguments: Callable[..., Any] | Sequence[str], op: Callable[..., Op], **fixed: Any
    ) -> None:
        self.op_type, self.fixed, self._fields = op, fixed, inspect.signature(op).parameters
        self._main_result = getattr(op, "main_result", "y")
        self._only_out = _Optional(out=(self._main_result,))
        if callable(arguments):
            FUNCTIONS[arguments] = self
            arguments = list(inspect.signature(arguments).parameters)
        saved = ("forward", *getattr(op, "saved", ()))
        names = [n for name in arguments for n in (saved if name == "saved" else [name])]
        names = [name for name in names if name not in ("out", "post_ops")]
        self.options = [n for n in names if n in self._fields and not self._takes(n, Layout)]
        self.operands = [name for name in names if name not in self.options]
        self._by_items: dict[tuple[str, ...], Function] = {}
        watching.caches.add(self)

    def forget_plans(self) -> None:
        with _changing_cache:
            _cache.clear()

    def run(
        self, operands: Sequence[Any], options: tuple[Any, ...], out: Out = None, post_ops: Any = ()
    ) -> tuple[dict[str, Array], Call]:
        """Gives the results by name. This is most of the host's time for a call."""
        if dynamo.is_active():
            return dynamo.outside(Function.run)(self, operands, options, out, post_ops)
        optional = None
        results: dict[str, Array] = {}
        if out is not None or type(post_ops) is not tuple or post_ops:
            optional, operands, results = self._with_optional(operands, out, post_ops)
        key, addresses = [self, optional, options, *map(type, options)], []
        for operand in operands:
            if operand is None:
                key.append(None)
            elif library := libraries.get(type(operand)):
                addresses.append(library.extend_key(operand, key))
            else:
                key.append(_key_of_number(operand))
        try:
            call = _cache[tuple(key)]
        except (KeyError, TypeError):
            call = None
        if call is None:
            call, operands, addresses = self._look_up_slowly(operands, optional, options, _cache)
        call.binding.run(operands, addresses, results, None, post_ops)
        return results, call

    def run_nested(
        self, operands: Sequence[Any], options: tuple[Any, ...], out: Out
    ) -> tuple[dict[str, Array], Call]:
        """`run`, where operands may be lists of arrays, to any depth."""
        runner, flat, out = self.flattened(operands, out)
        return runner.run(flat, options, out)

    def flattened(self, operands: Sequence[Any], out: Out) -> tuple["Function", list[Any], Out]:
        """One like this whose operands are those lists' items, and its arguments."""
        flat: dict[str, Any] = {}
        for name, operand in zip(self.operands, operands, strict=True):
            is_single = name in self._fields and not self._takes(name, Sequence[Any])
            flat |= {name: operand} if is_single else flattened({name: operand})
        if (labels := tuple(flat)) not in self._by_items:
            twin = copy.copy(self)
            twin.operands = list(labels)
            self._by_items[labels] = twin
        out = flattened(out) if isinstance(out, Mapping) else out
        return self._by_items[labels], list(flat.values()), out

    @property
    def takes_lists(self) -> bool:
        return any(self._takes(name, Sequence[Any]) for name in self.operands)

    def prepare(
        self, operands: Sequence[Any], options: tuple[Any, ...], out: Out, post_ops: Any
    ) -> tuple[Call, list[int]]:
        """All that `run` does before it allocates, uncached, and the addresses of the arrays."""
        optional, operands, _ = self._with_optional(operands, out, post_ops)
        call, operands, addresses = self._look_up_slowly(operands, optional, options, {})
        call.binding.check_writes(operands, addresses)
        return call, addresses

    def _takes(self, name: str, kind: Any) -> bool:
        annotation = self._fields[name].annotation if name in self._fields else Layout
        return annotation is kind or kind in get_args(annotation)

    def _with_optional(
        self, operands: Sequence[Any], out: Out, post_ops: Any
    ) -> tuple[_Optional, tuple[Any, ...], dict[str, Array]]:
        """Separates the arrays of `out` and the post-ops from the rest, which goes in the key."""
        if type(out) in libraries and type(post_ops) is tuple and not post_ops:
            return self._only_out, (*operands, out), {self._main_result: out}
        steps = as_post_ops(post_ops)
        arrays = operands_of(steps)
        named = out if isinstance(out, Mapping) else {self._main_result: out}
        results = {name: array for name, array in named.items() if array is not None}
        optional = _Optional(tuple(step.signature for step in steps), tuple(arrays), tuple(results))
        return optional, (*operands, *arrays.values(), *results.values()), results

    def _look_up_slowly(
        self,
        given: Sequence[Any],
        optional: _Optional | None,
        options: tuple[Any, ...],
        cache: dict[tuple[Any, ...], Call],
    ) -> tuple[Call, list[Any], list[int]]:
        """For a key that is not cached: the call, the operands to run it on, and their addresses.

        An array whose memory does not hold its values gives way to a copy, which has its own key.
        """
        key, addresses = [self, optional, options, *map(type, options)], []
        _, ports, out = optional = optional or _Optional()
        labels = [*self.operands, *ports, *(out_label(name, self._main_result) for name in out)]
        if labels[0] == "arrays":
            labels[:1] = map(listed_port, range(len(given) - len(labels) + 1))
        operands = dict(zip(labels, given, strict=True))
        for label, operand in operands.items():
            if self._is_array(label, operand):
                library = library_of(operand, label)
                operands[label] = array = library.materialize(operand, label)
                library.extend_key(array, key)
                addresses.append(library.describe(array, label)[1])
            else:
                key.append(None if operand is None else _key_of_number(operand))
        try:
            call = cache.get(tuple(key))
        except TypeError:  # an option may not be hashable
            call = None
        if call is None:
            call = self._plan(operands, optional, dict(zip(self.options, options, strict=True)))
            with _changing_cache, contextlib.suppress(TypeError):
                cache[tuple(key)] = call
                if len(cache) > MAX_CACHED_EXECUTORS:
                    del cache[next(iter(cache))]
        for position, label in call.binding.written:  # a copy will not do for these
            library_of(given[position], label).check_usable(given[position], label)
        return call, list(operands.values()), addresses

    def _is_array(self, label: str, operand: Any) -> bool:
        """Whether it is one, or is to be refused for not being one."""
        if is_array(operand):
            return True
        if self._takes(label, Sequence[Any]):  # the Op says what it must be
            return False
        field = self._fields.get(label)
        required = label.startswith("arrays[") or (field and field.default is field.empty)
        if not self._takes(label, float):
            return operand is not None or label == self.operands[0] or bool(required)
        if isinstance(operand, Layout) or (required and operand is None):
            what = "None" if operand is None else "a Layout"
            raise TypeError(f"{label} is {what}; it must be a number or an array")
        return False

    def _plan(self, operands: dict[str, Any], optional: _Optional, options: dict[str, Any]) -> Call:
        arrays = {label: operand for label, operand in operands.items() if is_array(operand)}
        described = {label: describe(array, label)[0] for label, array in arrays.items()}
        for label, array in arrays.items():
            library_of(array, label).check_usable(array, label)
        values = operands | {label: layout_from(d, label) for label, d in described.items()}
        fields = {name: value for name, value in nested(values).items() if name in self._fields}
        fields["out"] = out = {n: values[out_label(n, self._main_result)] for n in optional.out}
        if optional.post_ops:
            fields["post_ops"] = steps = [
                PostOp(kind, algorithm, numbers, values.get(port_of(index)))
                for index, (kind, algorithm, numbers, _) in enumerate(optional.post_ops)
            ]
            if any(step.kind == "sum" for step in steps) and self._main_result not in out:
                raise ValueError("post_ops has a sum, which adds what out holds; give out")
        op = self.op_type(**fields, **options, **self.fixed)
        op.ports.require_unreturned_in_out()

        device = common_device({label: description[0] for label, description in described.items()})
        device.check_process()
        executor = Executor(op, device)
        produced = executor.ports.produced
        ports = {out_label(name, self._main_result): produced[name] for name in out}
        names = [ports.get(label, label) if label in arrays else None for label in operands]
        fresh = [port for name, port in produced.items() if name not in out]
        return Call(executor, executor.bind(names, list(operands.values()), fresh))


def _key_of_number(operand: Any) -> Any:
    """Or of a word, such as "dynamic". Text tells 0.0 from -0.0, and is the same for any NaN."""
    if type(operand) in (float, int, str):
        return type(operand), str(operand)
    return (type(operand), str(python_number(operand))) if is_number(operand) else UNCACHEABLE
