"""Executor: a primitive planned once for some layouts and a device, and run many times."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from types import MappingProxyType
from typing import Any, ClassVar, NoReturn, Self

from amd_backend.core.arrays import Array, Description, library_of, stream_handle
from amd_backend.core.binding import Binding
from amd_backend.core.layout import Layout, layout_from
from amd_backend.core.libraries import dynamo
from amd_backend.core.operands import Arena
from amd_backend.core.packed import home_library
from amd_backend.core.padding import clearing_plans
from amd_backend.core.plan import SCRATCH_ALIGNMENT, Variant, choose
from amd_backend.core.ports import Ports
from amd_backend.core.program import Program
from amd_backend.devices import DeviceLike, resolve_device

_MAX_REMEMBERED = 256


class Executor:
    """Holds launches and sizes, never an array, so many threads and streams may share one."""

    _variants: ClassVar[Sequence[Variant[Any]]]
    _writes_padding = False
    _training = False
    """Whether it keeps what a backward pass needs."""

    def __init__(
        self, problem: Any, ports: Ports, device: DeviceLike, workspace: Arena | None = None
    ) -> None:
        self._device = resolve_device(device)
        self._ports = ports
        ports.refuse_unknown_out()
        self._choice = choose(self._variants, problem, self._device.target)
        self._partition = workspace.partition if workspace else {}
        self._workspace_size = workspace.size if workspace else 0

        plan = self._choice.plan
        # With room to round the address up, so that scratch may start anywhere.
        self._scratch_size = plan.scratch.size and plan.scratch.size + SCRATCH_ALIGNMENT
        if self._scratch_size:
            ports.add_bytes("scratch", self._scratch_size, alignment=1, written=True)
        self._vectors = [
            (view.place, view.alignment)
            for view in plan.views
            if view.pack > 1 and view.access == "VECTOR"
        ]
        self._aligned = Program(plan, self._device.target)
        self._clearing = [
            (port, Program(clearing, self._device.target))
            for port, layout in ports.results.items()
            if not self._writes_padding
            for clearing in clearing_plans(port, layout)
        ]
        self._accepted: set[tuple[str, Description]] = set()
        self._bindings: dict[tuple[str, ...], Binding] = {}

    @property
    def device(self) -> str:
        """The name of the device on which the arrays must be."""
        return self._device.name

    @property
    def workspace_size(self) -> int:
        """The bytes that a forward pass leaves for its backward pass."""
        return self._workspace_size

    @property
    def scratch_size(self) -> int:
        """The bytes needed during one execution. What they hold beforehand does not matter."""
        return self._scratch_size

    @property
    def partition(self) -> Mapping[str, tuple[int, int]]:
        """The offset and size, in bytes, of each part of the workspace."""
        return MappingProxyType(self._partition)

    @property
    def results(self) -> Mapping[str, Layout]:
        """The layout that each result must have."""
        return MappingProxyType(self._ports.results)

    def execute(self, *inputs: Array, stream: Any = None, **arrays: Any) -> None:
        """Queues the work on `stream`, or on the current one of the first input's library.

        Allocates nothing.

        The arrays go by name: those that the constructor had layouts for, the results (or `out`),
        and `workspace` and `scratch` unless their size is 0. If any post-op has an array,
        `post_ops` is the constructor's list with arrays in place of its layouts.
        """
        if dynamo.is_active():
            return dynamo.outside(Executor.execute)(self, *inputs, stream=stream, **arrays)
        given = self._ports.bind(type(self).__name__, inputs, arrays)
        addresses = []
        for name, array in given.items():
            library = library_of(array, name)
            description, address = library.describe(array, name)
            library.check_usable(array, name)
            addresses.append(address)
            if (name, description) not in self._accepted:
                self._accept(name, description)
        if (binding := self._bindings.get(ports := tuple(given))) is None:
            binding = Binding(self, ports)
            if len(self._bindings) < _MAX_REMEMBERED:
                self._bindings[ports] = binding
        binding.check_memory(list(given.values()), addresses)
        handle = stream_handle(stream)
        if handle is None:
            first = home_library(given[next(iter(self._ports.layouts))])
            handle = (current := first.current_stream(self._device)) and current()
        borrows = has_versions = False
        for home in map(home_library, given.values()):
            borrows, has_versions = borrows or home.lends, has_versions or home.has_versions
        if has_versions:
            binding.count_writes(given.values())
        with self._device.borrowing(given, handle) if borrows else nullcontext():
            binding.run(addresses, handle)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Its plan never changes, so copies share it."""
        return self.__copy__()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"a {type(self).__name__} cannot be pickled, because its plan and kernels belong to "
            "this process's device; pickle its Layouts and options, and build it again from those"
        )

    def _accept(self, name: str, description: Description) -> None:
        """Refuses an array that is not as planned."""
        device = description[0]
        if device.name != self._device.name:
            raise ValueError(f"{name} is on {device}; it must be on {self._device}, like the rest")
        self._ports.accept(name, layout_from(description, name))
        if len(self._accepted) < _MAX_REMEMBERED:
            self._accepted.add((name, description))

    @property
    def _programs(self) -> list[Program]:
        """All that runs when the addresses are aligned."""
        return [self._aligned, *(program for _, program in self._clearing)]
