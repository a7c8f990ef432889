"""Ports: the arrays that an executor takes, and the rules that they must obey."""

import copy
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from amd_backend.core.arrays import Array
from amd_backend.core.dtypes import FLOATS, U8, DType, DTypeLike, as_dtype
from amd_backend.core.layout import Layout
from amd_backend.core.nesting import flattened
from amd_backend.core.operands import Place, partition
from amd_backend.core.overlap import overlaps, overlaps_itself
from amd_backend.core.post_ops import PostOp, as_post_ops, operands_of

OutLayouts = Layout | Mapping[str, Layout | None] | None
"""An executor's `out`: the main result's layout, or layouts by the names of the results."""


class Hazard(NamedTuple):
    """Two arrays' spans meet if the first's address less the other's is between these bounds."""

    written: int
    other: int
    low: int
    high: int


class Ports:
    """An Op declares each array here, which validates its layout."""

    def __init__(self, main_result: str, out: OutLayouts) -> None:
        self.main_result = main_result
        named = out if isinstance(out, Mapping) else {main_result: out}
        self._out = {name: layout for name, layout in named.items() if layout is not None}
        self.layouts: dict[str, Layout] = {}
        self.results: dict[str, Layout] = {}
        self.produced: dict[str, str] = {}
        """The port of each array that a function allocates, by the name that `out` has for it."""
        self.unreturned: list[str] = []
        """The results that a function has no way to return, so that its `out` must name them."""
        self.written: set[str] = set()
        self._optional: set[str] = set()
        self.post_ops: tuple[PostOp, ...] = ()
        self.partition: dict[str, tuple[int, int]] = {}
        """Of the workspace."""
        self._byte_alignments: dict[str, int] = {}
        self._counterparts: set[tuple[str, str]] = set()

    def add_input(
        self,
        name: str,
        layout: Layout,
        shape: tuple[int, ...] | None = None,
        types: Sequence[DType] | None = FLOATS,
    ) -> Layout:
        require_layout(name, layout)
        if types is not None and layout.element not in types:
            names = ", ".join(element.name for element in types)
            raise TypeError(f"{name} has type {layout.dtype}; it must be one of {names}")
        if shape is not None and layout.shape != shape:
            raise ValueError(f"{name} has shape {layout.shape}; it must have shape {shape}")
        self.layouts[name] = layout
        return layout

    def add_inputs(self, shape: tuple[int, ...], **layouts: Layout | None) -> list[str]:
        """Float inputs of one shape. Returns the names of those that are not None."""
        given = {name: layout for name, layout in layouts.items() if layout is not None}
        return [name for name, layout in given.items() if self.add_input(name, layout, shape)]

    def requested(self, name: str) -> Layout | None:
        """What `out` says of a result."""
        if name in self._out:
            require_layout(out_label(name, self.main_result), self._out[name])
        return self._out.get(name)

    def result_type(self, dtype: DTypeLike, default: DType, types: Sequence[DType] | None) -> DType:
        """`dtype`, or else that of `out`, or the default. Any other must be one of `types`."""
        out = self.requested(self.main_result)
        element = as_dtype(dtype) if dtype is not None else out.element if out else default
        if types is not None and element != default and element not in types:
            given = "out has type" if dtype is None else "dtype is"
            raise TypeError(f"{given} {element}; it must be one of {', '.join(map(str, types))}")
        return element

    def add_result(
        self, name: str, default: Layout, over: Sequence[str] = (), optional: bool = False
    ) -> Layout:
        """A result, with the strides of `out` if it is there. It may lie exactly `over` an input.

        If an input already has the name, the result's port is `saved_` and the name.
        """
        layout = self.requested(name) or default
        port = self.produced[name] = f"saved_{name}" if name in self.layouts else name
        if layout.shape != default.shape:
            raise ValueError(
                f"{self.label(port)} has shape {layout.shape}; it must have shape {default.shape}"
            )
        if layout.element != default.element:
            raise TypeError(
                f"{self.label(port)} has type {layout.dtype}; it must have type {default.dtype}"
            )
        self.layouts[port] = self.results[port] = layout
        self.mark_written(port)
        self._counterparts.update((port, counterpart) for counterpart in over)
        if optional:
            self._optional.add(port)
        return layout

    @property
    def has_empty(self) -> bool:
        return not all(layout.size for port, layout in self.layouts.items() if port != "workspace")

    def add_workspace(self, alignment: int, **sizes: int) -> None:
        """What is kept for the backward pass, in parts of these sizes in bytes."""
        self.partition = partition(sizes, alignment)
        end = max(map(sum, self.partition.values()))
        self._add_bytes("workspace", end, alignment, written=True)

    def read_workspace(self, forward: "Ports") -> None:
        if planned := forward.layouts.get("workspace"):
            self.partition = forward.partition
            self._add_bytes("workspace", planned.size, forward._byte_alignments["workspace"], False)

    @property
    def nbytes(self) -> int:
        """Of all the arrays."""
        return sum(layout.nbytes for layout in self.layouts.values())

    def in_workspace(self, part: str) -> Place:
        return Place("workspace", self.partition[part][0])

    def with_scratch(self, nbytes: int) -> "Ports":
        """An Op's ports, and the one that its plan adds."""
        if not nbytes:
            return self
        both = copy.copy(self)
        vars(both).update({n: v.copy() for n, v in vars(self).items() if isinstance(v, dict | set)})
        both._add_bytes("scratch", nbytes, alignment=1, written=True)
        return both

    def _add_bytes(self, name: str, nbytes: int, alignment: int, written: bool) -> None:
        """A contiguous array of any type, of at least this size."""
        self.layouts[name] = Layout((nbytes,), U8)
        self._byte_alignments[name] = alignment
        if written:
            self.written.add(name)
            self.produced[name] = name
        if not nbytes:
            self._optional.add(name)

    def refuse_unknown_out(self) -> None:
        if unknown := [name for name in self._out if name not in self.produced]:
            known = ", ".join(self.produced)
            raise ValueError(f"out names {unknown[0]!r}; the results of this call are {known}")

    def require_unreturned_in_out(self) -> None:
        if missing := [name for name in self.unreturned if name not in self._out]:
            name, shape = missing[0], self.results[self.produced[missing[0]]].shape
            raise ValueError(
                f"{name} is a result, but this call has no way to return it; give "
                f'out={{"{name}": array}}, with an array of shape {shape}'
            )

    def mark_written(self, name: str) -> None:
        layout = self.layouts[name]
        if overlaps_itself(layout):
            raise ValueError(
                f"{self.label(name)} has strides {layout.strides}, so its elements overlap; "
                "each must have memory of its own"
            )
        self.written.add(name)

    def label(self, port: str) -> str:
        """What the caller knows an array as."""
        names = (name for name in self._out if self.produced.get(name) == port)
        return next((out_label(name, self.main_result) for name in names), port)

    def result_name(self, port: str) -> str:
        return next(name for name, produced in self.produced.items() if produced == port)

    def by_name(
        self, executor: str, inputs: Sequence[Array], named: Mapping[str, Array | None]
    ) -> dict[str, Array]:
        """The arrays of one call to `execute`, by port."""
        arrays = {name: array for name, array in named.items() if array is not None}
        if (out := arrays.pop("out", None)) is not None:
            for name, array in (
                out if isinstance(out, Mapping) else {self.main_result: out}
            ).items():
                if (port := self.produced.get(name, name)) in arrays or name not in self.produced:
                    raise TypeError(f"out names {name!r}; it must be a result, and given only once")
                if array is not None:
                    arrays[port] = array
        if "post_ops" in arrays:
            post_ops = as_post_ops(arrays.pop("post_ops"))
            if [op.signature for op in post_ops] != [op.signature for op in self.post_ops]:
                raise ValueError(f"post_ops differs from those that this {executor} was built with")
            arrays |= operands_of(post_ops)
        first = next(iter(self.layouts))
        listed = first == listed_port(0)
        if len(inputs) > ((name := "arrays" if listed else first) not in arrays):
            raise TypeError(f"{executor}.execute takes {name} once, and the other arrays by name")
        if inputs:
            arrays[name] = inputs[0]
        if listed and name in arrays:
            arrays |= {listed_port(i): array for i, array in enumerate(as_list(arrays.pop(name)))}
        elif not self.layouts.keys() >= arrays.keys():
            arrays = {name: a for name, a in flattened(arrays).items() if a is not None}
        for name in ("workspace", "scratch"):
            if name not in self.layouts:
                arrays.pop(name, None)  # callers need not treat a size of 0 as special
        return arrays

    def needed(self, ports: Iterable[str]) -> list[str]:
        """Those of them that a call cannot leave out."""
        return [port for port in ports if port not in self._optional]

    def require(self, caller: str, ports: Collection[str]) -> None:
        """Refuses a list of ports that has one too many or too few."""
        if unknown := {*ports} - self.layouts.keys():
            raise TypeError(
                f"{caller.partition('.')[0]} was not planned with {min(unknown)}; "
                f"it takes {', '.join(self.layouts)}"
            )
        if missing := self.layouts.keys() - ports - self._optional:
            hint = " (give post_ops, with its arrays)" * any("post_ops" in name for name in missing)
            raise TypeError(f"{caller} needs {', '.join(sorted(missing))}{hint}")

    def accept(self, name: str, layout: Layout) -> None:
        """Refuses a layout that does not fit the plan."""
        planned = self.layouts[name]
        if name in self._byte_alignments:
            if layout.is_packed or layout.tag is None or layout.nbytes < planned.nbytes:
                raise ValueError(
                    f"{name} is {layout}; it must be at least {planned.nbytes} contiguous bytes"
                )
        elif layout != planned:
            error = TypeError if layout.element != planned.element else ValueError
            raise error(f"{name} is {layout}; it must be {planned}, as planned")

    def check_alignment(self, addresses: Mapping[str, int]) -> None:
        for name, layout in self.layouts.items():
            alignment = self._byte_alignments.get(name, layout.element.word)
            if addresses.get(name, 0) % alignment and layout.size:
                raise ValueError(
                    f"{self.label(name)} is at address {addresses[name]:#x}; it must be aligned "
                    f"to {alignment} bytes"
                )

    def hazards(self, given: Sequence[str]) -> list[Hazard]:
        """The pairs of these arrays that could share memory which one of them writes."""
        bounds = [self.layouts[name].bounds for name in given]
        return [
            Hazard(written, other, low - bounds[written][1], high - bounds[written][0])
            for written, name in enumerate(given)
            if name in self.written
            for other, (low, high) in enumerate(bounds)
            if other != written
        ]

    def overlays(self, given: Sequence[str]) -> list[tuple[int, int]]:
        """The pairs of these arrays in which the main result may lie over the other."""
        pairs = [pair for pair in self._counterparts if pair[0] == self.main_result]
        return [(given.index(a), given.index(b)) for a, b in pairs if a in given and b in given]

    def check_overlap(self, name: str, start: int, other: str, at: int) -> None:
        """Refuses a written array at `start` that shares memory with another."""
        written, layout = self.layouts[name], self.layouts[other]
        exactly = at == start and layout.placement == written.placement
        allowed = exactly and (name, other) in self._counterparts
        if not allowed and overlaps(written, start, layout, at):
            raise ValueError(self._overlap_message(name, other))

    def _overlap_message(self, name: str, other: str) -> str:
        allowed = "lie exactly on it, or " if (name, other) in self._counterparts else ""
        return f"{self.label(name)} overlaps {self.label(other)}; it must {allowed}be apart from it"


def listed_port(index: int) -> str:
    """The port of one of the arrays of an Op that takes a list of them."""
    return f"arrays[{index}]"


def as_list(arrays: Any) -> Sequence[Any]:
    if not isinstance(arrays, list | tuple):
        raise TypeError(f"arrays is a {type(arrays).__name__}; it must be a list or a tuple")
    if not arrays:
        raise ValueError("arrays is empty; it must have at least one array")
    return arrays


def out_label(result: str, main_result: str) -> str:
    return "out" if result == main_result else f"out[{result!r}]"


def require_layout(name: str, layout: Any) -> Layout:
    if not isinstance(layout, Layout):
        raise TypeError(
            f"{name} has type {type(layout).__name__}; an executor is built from Layouts, "
            "such as Layout.of(array)"
        )
    return layout
