"""Launcher: runs an Op on tensors, at the least cost to the host that Python allows.

A planner sees a call's arguments once, and returns a Recipe or declines. Later calls like it only
pass one of Dynamo's tensor guards, allocate and launch.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import compress, repeat, starmap
from math import gcd
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor, nn
from torch._C._dynamo import eval_frame, guards

from amd_backend.core import watching
from amd_backend.core.executor import Executor
from amd_backend.core.layout import Layout
from amd_backend.core.libraries import pytorch
from amd_backend.core.operands import VECTOR_BYTES
from amd_backend.devices import BackendError, Device, gpu_device, host_device
from amd_backend.primitives.reorder import ReorderOp

ORDINARY = (Tensor, nn.Parameter)
MAX_CACHED_CALLS = 1024
"""For each launcher. When there are more, it forgets them all."""

_MAX_CALLS_PER_KEY = 16
UNNAMED = repeat("an argument")

Key = tuple[Any, ...]
"""The first tensor's shape, and the options. Calls that share one differ in strides or types."""
Results = list[Any]
_Span = tuple[int, int, int]
"""A tensor's position, the elements from its first to its last, and the bytes of each."""


class DeclinedError(Exception):
    """The call is left to PyTorch. If we found it invalid, the cause is our own error."""


def require(condition: Any, reason: str) -> None:
    if not condition:
        raise DeclinedError(reason)


class Recipe(NamedTuple):
    op: Any
    inputs: Mapping[str, Tensor | None]
    """The planner's arguments, by port. One that is not laid out as the Op expects is copied."""
    results: Mapping[str, Tensor | Layout | None]
    """What each is to be like, in order. One that is not a port's is left uninitialized."""
    backward: Any = None
    """For the Call to keep, if autograd will ask for its gradients."""


def layout_of(tensor: Any) -> Any:
    """Or None for None."""
    return None if tensor is None else Layout(tensor.shape, tensor.dtype, strides=tensor.stride())


def hidden_from_dynamo(function: Callable[..., Any]) -> None:
    """Keeps torch.compile from tracing the function and all that it calls, at no cost to a call."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))


class Call:
    """A recipe, ready for tensors like those that it was made for."""

    def __init__(self, recipe: Recipe, tensors: Sequence[Tensor], counts_writes: bool) -> None:
        self.backward, self._place = recipe.backward, tensors[0].device
        self._executor = executor = Executor(recipe.op, _device_of(tensors[0]))
        inputs = self._bind_inputs(recipe, tensors, counts_writes)
        self._order = (*inputs, *self._bind_results(recipe, inputs))
        """The port of each address."""
        self._queue = executor.program.queue(executor.runs_on, self._order, (), False)

        on_gpu = self._place.type == "cuda"
        self._empty = guards._empty_strided_cuda if on_gpu else guards._empty_strided_cpu
        self._has_other_gpus = on_gpu and torch.cuda.device_count() > 1
        self._stream = (
            partial(torch._C._cuda_getCurrentRawStream, self._place.index) if on_gpu else int
        )

    def _bind_inputs(
        self, recipe: Recipe, tensors: Sequence[Tensor], counts_writes: bool
    ) -> list[str]:
        """Gives the ports of the tensors that the kernels use."""
        layouts, written = self._executor.ports.layouts, self._executor.ports.written
        port_of = {id(t): port for port, t in recipe.inputs.items() if port in layouts}
        ports = {n: port_of[id(t)] for n, t in enumerate(tensors) if id(t) in port_of}
        self._used = [n in ports for n in range(len(tensors))]
        self._counted = [n for n, port in ports.items() if counts_writes and port in written]
        self._copies = [
            (n, copy)
            for n, port in ports.items()
            if (copy := _copier(tensors[n], layouts[port], port in written))
        ]
        return [*ports.values()]

    def _bind_results(self, recipe: Recipe, inputs: Sequence[str]) -> list[str]:
        """Gives the ports to allocate: the results, and then what only the kernels need."""
        ports = self._executor.ports
        results = {ports.produced.get(name, name): like for name, like in recipe.results.items()}
        needed = ports.needed(ports.produced.values())
        unwanted = {
            p: ports.layouts[p] for p in needed if p not in inputs and results.get(p) is None
        }
        allocated = {port: like for port, like in (results | unwanted).items() if like is not None}
        self._storages = [*map(_storage, allocated.values())]
        self._returned = [
            -1 if like is None else [*allocated].index(p) for p, like in results.items()
        ]
        """Where each result is among the allocated tensors, which are followed by None."""
        return [*allocated]

    def __call__(self, tensors: list[Tensor]) -> Results:
        if self._has_other_gpus and torch._C._cuda_getDevice() != self._place.index:
            with torch.cuda.device(self._place):
                return self(tensors)
        for position, copy in self._copies:
            tensors[position] = copy(tensors[position])
        addresses, queue = [*map(Tensor.data_ptr, compress(tensors, self._used))], self._queue
        if gcd(*addresses) % VECTOR_BYTES or 0 in addresses:
            queue = self._unusual_queue(addresses)
        allocated = [*starmap(self._empty, self._storages)]
        addresses += map(Tensor.data_ptr, allocated)
        queue(addresses, self._stream())
        if self._counted:
            torch._C._increment_version(map(tensors.__getitem__, self._counted))
        allocated.append(None)
        return [*map(allocated.__getitem__, self._returned)]

    def _unusual_queue(self, addresses: list[int]) -> Any:
        named = dict(zip(self._order, addresses, strict=False))
        require(all(named.values()), "a tensor has no memory")
        layouts, program = self._executor.ports.layouts, self._executor.program
        aligned = not any(at % layouts[port].element.word for port, at in named.items())
        require(aligned, "a tensor's address is not a multiple of its element's size")
        return program.queue(self._executor.runs_on, self._order, program.misaligned(named), False)


class Launcher:
    """Takes a planner's arguments, and gives its Call and that one's results.

    `names` are those of the arguments, for errors. If `strict`, it refuses storage that was freed,
    lets a compiler's failure through, and tells autograd of what it overwrites. Under the
    dispatcher those are for PyTorch.
    """

    def __init__(
        self, plan: Callable[..., Recipe], names: Iterable[str], strict: bool = True
    ) -> None:
        self._plan, self._names, self._strict = plan, names, strict
        self._calls: dict[Key, list[tuple[Any, Any, list[_Span]]]] = {}
        watching.caches.add(self)

    def forget_plans(self) -> None:
        self._calls.clear()

    def __call__(self, *arguments: Any) -> tuple[Call, Results]:
        tensors, options = [], []
        for argument in arguments:
            if type(argument) in ORDINARY and not argument.is_nested:
                tensors.append(argument)
                options.append(Tensor)
            else:
                options.append(tuple(argument) if type(argument) is list else argument)
        try:
            first = tensors[0]
            key = first.shape, first.is_cpu and host_device(), *options
            known = self._calls.get(key, ())
        except (IndexError, RuntimeError, TypeError):
            key, known = (), ()
        for matches, call, spans in known:
            if matches(*tensors):
                for position, elements, itemsize in spans:
                    tensor = tensors[position]
                    end = (tensor.storage_offset() + elements) * itemsize
                    if end > tensor.untyped_storage().nbytes():
                        self._check(arguments)
                return call, call(tensors)
        return self.first_call(key, arguments, tensors)

    def first_call(
        self, key: Key, arguments: tuple[Any, ...], tensors: list[Tensor]
    ) -> tuple[Call, Results]:
        """With no key, which an argument was not fit for, the call is planned each time."""
        self._check(arguments)
        if len({*map(id, tensors)}) < len(tensors):  # which the guard does not accept
            return self(*(a.detach() if isinstance(a, Tensor) else a for a in arguments))
        try:
            call: Any = Call(self._plan(*arguments), tensors, self._strict)
        except (DeclinedError, TypeError, ValueError, BackendError) as error:
            if self._strict and isinstance(error, BackendError):
                raise
            call = partial(_decline, type(error), str(error))
            if not isinstance(error, DeclinedError | BackendError):
                call(tensors)  # an invalid argument may equal a valid one, as 2.0 does 2
        if len(self._calls) >= MAX_CACHED_CALLS:
            self._calls.clear()
        guard = guards.TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
        checked = enumerate(tensors if self._strict else ())
        spans = [(n, pytorch.span(t.shape, t.stride()), t.itemsize) for n, t in checked]
        older = self._calls.get(key, [])[: _MAX_CALLS_PER_KEY - 1]
        self._calls[key] = [(guard.check, call, spans), *older]
        return call, call(tensors)

    def _check(self, arguments: tuple[Any, ...]) -> None:
        """Declines tensors that a kernel cannot read."""
        pairs = zip(self._names, arguments, strict=False)
        named = [(name, argument) for name, argument in pairs if isinstance(argument, Tensor)]
        if self._strict:
            refuse_lost_memory(named)
        for name, tensor in named:
            kind = pytorch.oddity(tensor) if type(tensor) in ORDINARY else type(tensor).__name__
            if kind == "functional" and self._strict:  # PyTorch's kernel would read no memory
                raise TypeError(f"{name} is a functional tensor, outside torch.func.functionalize")
            if kind:
                _decline(TypeError, f"{name} is a {kind} tensor; it must be an ordinary one")
            if tensor.device != (place := named[0][1].device):
                _decline(ValueError, f"{name} is on {tensor.device}; it must be on {place}")
        require(named[0][1].numel(), "its input is empty")


hidden_from_dynamo(Launcher.__call__)


def refuse_lost_memory(named: Sequence[tuple[str, Tensor]]) -> None:
    """Refuses what would crash PyTorch's own kernels too, or give uninitialized results."""
    for name, tensor in named:
        if type(tensor) in ORDINARY and not pytorch.oddity(tensor):
            pytorch.check_storage(tensor, name)
        elif tensor.is_meta and not named[0][1].is_meta:
            raise TypeError(f"{name} is a meta tensor; it must be on {named[0][1].device}")


def _decline(kind: type[Exception], message: str, tensors: Any = None) -> NoReturn:
    cause = kind(message) if kind in (TypeError, ValueError) else None
    raise DeclinedError(message.partition("\n")[0]) from cause


def _device_of(tensor: Tensor) -> Device:
    return gpu_device(tensor.get_device(), "torch") if tensor.is_cuda else host_device()


def _storage(like: Any) -> tuple[Any, ...]:
    """What allocating one like it takes."""
    if isinstance(like, Layout):
        return like.shape, like.strides, getattr(torch, like.element.numpy.name)
    return tuple(like.shape), like.stride(), like.dtype


def _copier(tensor: Tensor, wanted: Layout, written: bool) -> Callable[[Tensor], Tensor] | None:
    """What makes a tensor like this one fit, unless it does. Axes of extent 1 do not matter."""
    lazy = pytorch.laziness(tensor)
    if not lazy and layout_of(tensor.view(wanted.shape)) == wanted:
        return None
    require(not written, "a tensor that it updates is strided or lazy")
    return lambda t: _copy(t.clone() if lazy else t, wanted)[1][0]


def _plan_copy(x: Tensor, wanted: Layout) -> Recipe:
    op = ReorderOp(layout_of(x.view(wanted.shape)), out=wanted)
    return Recipe(op, {"x": x}, {"y": wanted})


_copy = Launcher(_plan_copy, UNNAMED, strict=False)
