"""Executor: a primitive planned once for some layouts and a device, and run many times."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, NoReturn, Self

from amd_backend.core.arrays import Array, Description, common_device, library_of, stream_handle
from amd_backend.core.binding import Binding
from amd_backend.core.layout import Layout, layout_from
from amd_backend.core.libraries import dynamo
from amd_backend.core.operands import Arena
from amd_backend.core.packed import home_library
from amd_backend.core.padding import clearing_plans
from amd_backend.core.plan import SCRATCH_ALIGNMENT, Variant, choose
from amd_backend.core.ports import Ports
from amd_backend.core.program import Program
from amd_backend.devices import Device, DeviceLike, resolve_device

_MAX_REMEMBERED = 256


class _Accepted(NamedTuple):
    """How to run on one set of arrays, or on others like them."""

    binding: Binding
    current_stream: Callable[[], int] | None
    lender: Device | None
    has_versions: bool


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
        self._accepted: dict[tuple[Any, ...], _Accepted] = {}
        self._bindings: dict[tuple[Any, ...], Binding] = {}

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
        key: list[Any] = [*given]
        addresses = [library_of(a, name).extend_key(a, key) for name, a in given.items()]
        try:
            binding, current_stream, lender, has_versions = self._accepted[tuple(key)]
        except (KeyError, TypeError):
            binding, current_stream, lender, has_versions = self._accept_all(given, key)
        binding.check_memory(list(given.values()), addresses)
        if (handle := stream_handle(stream)) is None:
            handle = current_stream and current_stream()
        if has_versions:
            binding.count_writes(given.values())
        with lender.borrowing(given, handle) if lender else nullcontext():
            binding.run(addresses, handle)

    def _accept_all(self, given: Mapping[str, Array], key: list[Any]) -> _Accepted:
        """Refuses arrays that are not as planned, and remembers those that are by their key."""
        first, devices = next(iter(self._ports.layouts)), {}
        for name, array in given.items():
            library = library_of(array, name)
            description = library.describe(array, name)[0]
            library.check_usable(array, name)
            self._accept(name, description)
            devices[name] = description[0]
        device = common_device({first: devices[first], **devices})
        if (binding := self._bindings.get((device, *given))) is None:
            binding = self._bindings[device, *given] = Binding(self, device, list(given))
        homes = {name: home_library(array) for name, array in given.items()}
        accepted = _Accepted(
            binding,
            homes[first].current_stream(device),
            next((devices[name] for name, home in homes.items() if home.lends), None),
            any(home.has_versions for home in homes.values()),
        )
        for remembered in (self._accepted, self._bindings):
            if len(remembered) >= _MAX_REMEMBERED:
                remembered.clear()
        self._accepted[tuple(key)] = accepted
        return accepted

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

    @property
    def _programs(self) -> list[Program]:
        """All that runs when the addresses are aligned."""
        return [self._aligned, *(program for _, program in self._clearing)]
