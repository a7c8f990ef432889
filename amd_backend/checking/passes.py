"""A problem's arguments, turned into executors and into the keywords of calls."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from amd_backend.checking.problem import Alias, ArraySpec, Problem
from amd_backend.checking.record import Record
from amd_backend.checking.records import record_of
from amd_backend.core.arrays import Array
from amd_backend.core.executor import Executor
from amd_backend.core.layout import Layout
from amd_backend.core.nesting import nested
from amd_backend.core.post_ops import PostOp, operands_of, port_of
from amd_backend.devices import Device


class Pass:
    """One call of a problem. A backward problem has two."""

    def __init__(
        self, record: Record, arguments: Mapping[str, Any], after: Executor | Device
    ) -> None:
        self.record, self._arguments = record, arguments
        self._main_result = record.main_result
        everything = {**arguments, **operands_of(arguments.get("post_ops", ()))}
        everything |= {f"arrays[{i}]": spec for i, spec in enumerate(arguments.get("arrays", ()))}
        self._arrays = {n: v for n, v in everything.items() if isinstance(v, ArraySpec | Alias)}
        layouts = self._substitute(self._layout)
        where = {"forward": after} if isinstance(after, Executor) else {"device": after}
        self.executor = record.executor(**where, **layouts)
        self.ports = self.executor.ports
        self.arrays_by_port = {self._port(name): spec for name, spec in self._arrays.items()}

    def keywords(self, array_at: Callable[[str], Any]) -> dict[str, Any]:
        """The function's arguments, with array_at(port) for each array."""
        return self._substitute(lambda name: array_at(self._port(name)))

    def execute(self, arrays: Mapping[str, Array]) -> None:
        keywords = dict(arrays)
        steps = _with_operands(self.ports.post_ops, keywords.pop)
        self.executor.execute(**keywords, post_ops=steps)

    def _layout(self, name: str) -> Layout:
        if (spec := self._arrays.get(name)) is None:
            raise ValueError(f"@{name} names no array of the problem; give {name} as one")
        if isinstance(spec, Alias):
            return self._layout(spec.argument)
        if (layout := spec.layout).is_packed:
            return layout
        # As the function will find it: an array does not tell the order of its axes of extent 1.
        return Layout(layout.shape, layout.element, strides=layout.strides)

    def _port(self, name: str) -> str:
        head, _, result = name.partition(".")
        return self.ports.produced[result or self._main_result] if head == "out" else name

    def _substitute(self, stand_in: Callable[[str], Any]) -> dict[str, Any]:
        keywords = {n: stand_in(n) if n in self._arrays else v for n, v in self._arguments.items()}
        if "post_ops" in keywords:
            keywords["post_ops"] = _with_operands(keywords["post_ops"], stand_in)
        if "arrays" in keywords:
            keywords["arrays"] = [stand_in(f"arrays[{i}]") for i in range(len(keywords["arrays"]))]
        if entries := {n[4:]: keywords.pop(n) for n in list(keywords) if n.startswith("out.")}:
            keywords["out"] = {self._main_result: keywords.get("out"), **entries}
        return nested(keywords)


def passes_of(problem: Problem, device: Device) -> list[Pass]:
    record = record_of(problem)
    of_forward, own = record.divide(problem.arguments)
    if record.forward is None:
        return [Pass(record, own, device)]
    forward = Pass(record.forward, of_forward, device)
    return [forward, Pass(record, own, forward.executor)]


def _with_operands(post_ops: tuple[PostOp, ...], operand: Callable[[str], Any]) -> list[PostOp]:
    return [
        op if op.operand is None else replace(op, operand=operand(port_of(index)))
        for index, op in enumerate(post_ops)
    ]
