"""Executor: an Op, its plan and a device. Every call runs through one."""

import inspect
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, ClassVar, NoReturn, Self

from amd_backend.core import watching
from amd_backend.core.arrays import Array, library_of, stream_handle
from amd_backend.core.binding import Binding
from amd_backend.core.layout import Layout
from amd_backend.core.libraries import dynamo
from amd_backend.core.op import BackwardOp, Op
from amd_backend.core.plan import Plan
from amd_backend.core.program import Program
from amd_backend.devices import DeviceLike, resolve_device

_MAX_BINDINGS = 256


class Executor:
    """Holds launches and sizes, never an array, so many threads and streams may share one."""

    def __init__(self, op: Op, device: DeviceLike = None, plan: Plan | None = None) -> None:
        """A `plan` must be one of the Op's for the device's target."""
        self.op, self.runs_on = op, resolve_device(device)
        self.plan = plan or op.plan(self.runs_on.target)
        self.program = Program(self.plan, self.runs_on.target, op if watching.watchers else None)
        self.ports = op.ports.with_scratch(self.program.scratch_size)
        self._bindings: dict[tuple[Any, ...], Binding] = {}

    @property
    def device(self) -> str:
        """The name of the device on which the arrays must be."""
        return self.runs_on.name

    @property
    def workspace_size(self) -> int:
        """The bytes that a forward pass leaves for its backward pass."""
        workspace = self.ports.layouts.get("workspace")
        return workspace.nbytes if workspace else 0

    @property
    def scratch_size(self) -> int:
        """The bytes needed during one execution. What they hold beforehand does not matter."""
        return self.program.scratch_size

    @property
    def partition(self) -> Mapping[str, tuple[int, int]]:
        """The offset and size, in bytes, of each part of the workspace."""
        return MappingProxyType(self.ports.partition)

    @property
    def results(self) -> Mapping[str, Layout]:
        """The layout that each result must have."""
        return MappingProxyType(self.ports.results)

    def execute(self, *inputs: Array, stream: Any = None, **arrays: Any) -> None:
        """Queues the work on `stream`, or on the current one of the first input's library.

        Allocates nothing.

        The arrays go by name: those that the constructor had layouts for, the results (or `out`),
        and `workspace` and `scratch` unless their size is 0. If any post-op has an array,
        `post_ops` is the constructor's list with arrays in place of its layouts. A dropout
        in that list may have new numbers.
        """
        if dynamo.is_active():
            return dynamo.outside(Executor.execute)(self, *inputs, stream=stream, **arrays)
        given = self.ports.by_name(type(self).__name__, inputs, arrays)
        key: list[Any] = [*given]
        addresses = [library_of(a, name).extend_key(a, key) for name, a in given.items()]
        operands = [*given.values()]
        try:
            binding = self._bindings[tuple(key)]
        except (KeyError, TypeError):
            binding = self.bind(list(given), operands)
            if len(self._bindings) >= _MAX_BINDINGS:
                self._bindings.clear()
            self._bindings[tuple(key)] = binding
        binding.run(operands, addresses, {}, stream_handle(stream), arrays.get("post_ops"))

    def bind(
        self, names: Sequence[str | None], operands: Sequence[Any], fresh: Sequence[str] = ()
    ) -> Binding:
        """Refuses arrays that are not as planned."""
        self.ports.require(f"{type(self).__name__}.execute", {*filter(None, names), *fresh})
        return Binding(self.program, self.ports, self.runs_on, names, operands, fresh)

    def __deepcopy__(self, memo: object = None) -> Self:
        """Its plan never changes, so copies share it."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    __copy__ = __deepcopy__

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"a {type(self).__name__} cannot be pickled, because its plan and kernels belong to "
            "this process's device; pickle its Layouts and options, and build it again from those"
        )


class PublicExecutor(Executor):
    """Takes the fields of its `op_type`, and a device. A `forward` is an executor too."""

    op_type: ClassVar[type[Op]]
    __signature__: ClassVar[inspect.Signature | None]

    def __init_subclass__(cls, op: type[Op] | None = None) -> None:
        cls.op_type = op or cls.op_type
        device = inspect.Parameter("device", inspect.Parameter.KEYWORD_ONLY, default=None)
        fields = inspect.signature(cls.op_type).parameters.values()
        inherits = cls.__init__ is PublicExecutor.__init__
        cls.__signature__ = inspect.Signature([*fields, device]) if inherits else None

    def __init__(self, *args: Any, device: DeviceLike = None, **kwargs: Any) -> None:
        if issubclass(self.op_type, BackwardOp):
            forward = args[0] if args else kwargs.pop("forward", None)
            if not isinstance(getattr(forward, "op", None), self.op_type.forward_type()):
                wanted = type(self).__name__.replace("Backward", "Forward")
                raise TypeError(f"forward is a {type(forward).__name__}; it must be a {wanted}")
            if device is not None and (other := resolve_device(device).name) != forward.device:
                raise ValueError(
                    f"dy is on {other}; it must be on {forward.device}, like the forward pass"
                )
            args, device = (forward.op, *args[1:]), forward.runs_on
        super().__init__(self.op_type(*args, **kwargs), device)
