"""Traces one module's forward with torch.fx, and refuses where the graph could differ from it."""

import contextlib
import inspect
import operator
import pickle
import random
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple, NoReturn
from unittest import mock

import numpy as np
import torch
from torch import fx, nn

# Their answers for a stand-in, or at the time of tracing, need not be those of a real call.
_QUESTIONS = frozenset(
    [
        "isinstance",
        "is_tensor",
        "type",
        "hasattr",
        "getattr",
        "is_grad_enabled",
        "is_autocast_enabled",
    ]
)
_IN_PLACE = "iadd isub imul itruediv ifloordiv imod ipow iand ior ixor ilshift irshift imatmul"
_BOOKKEEPING = frozenset(vars(nn.Module()))
_PLAIN = (type(None), bool, int, float, str, torch.dtype, torch.device, nn.Module)

Reads = dict[tuple[nn.Module, str], Any]
"""The value of each plain attribute that a forward looked at."""


class UntraceableError(Exception):
    """Its message is the reason."""


class Trace(NamedTuple):
    graph: fx.Graph
    reads: Reads


def trace(module: nn.Module, inlined: Collection[nn.Module] = ()) -> Trace:
    """A graph that does what the module's forward does with tensors, in training and evaluation."""
    for traced in (module, *inlined):
        if "forward" in vars(traced):
            raise UntraceableError("its forward has been replaced")
    for parameter in inspect.signature(module.forward).parameters.values():
        if parameter.default is not parameter.empty or parameter.kind.name.startswith("VAR"):
            raise UntraceableError(f"it has the optional argument {parameter.name}")
    reads: Reads = {}
    graphs = []
    for training in (True, False):
        with _sandbox(module, training), _watching(module, reads):
            graphs.append(_Tracer(inlined).trace(module))
    if str(graphs[0]) != str(graphs[1]):
        raise UntraceableError("it differs between training and evaluation")
    for code in (module.forward, *(inner.forward for inner in inlined), *reads.values()):
        _check_names(code)
    return Trace(graphs[0], {key: v for key, v in reads.items() if not inspect.ismethod(v)})


class _Proxy(fx.Proxy):
    """fx's own would make `x += y` a new tensor, and ignore `x.data = y`."""

    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(torch.Tensor, name):
            raise UntraceableError(f"it sets a tensor's {name}")
        super().__setattr__(name, value)


def _in_place(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, y: x.tracer.create_proxy("call_function", function, (x, y), {})


for _name in _IN_PLACE.split():
    setattr(_Proxy, f"__{_name}__", _in_place(getattr(operator, _name)))


class _Tracer(fx.Tracer):
    """Submodules stay calls, but for those that are `inlined`."""

    proxy_buffer_attributes = True

    def __init__(self, inlined: Collection[nn.Module]) -> None:
        super().__init__()
        self._inlined, self._modes = inlined, _modes()

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return module not in self._inlined

    def proxy(self, node: fx.Node) -> fx.Proxy:
        if _modes() != self._modes:
            raise UntraceableError("it changes the gradient or autocast mode")
        return _Proxy(node, self)


def _modes() -> tuple[Any, ...]:
    autocast = [
        (torch.is_autocast_enabled(d), torch.get_autocast_dtype(d)) for d in ("cpu", "cuda")
    ]
    checkpointing = torch._C._autograd._top_saved_tensors_default_hooks(True)
    return torch.is_grad_enabled(), checkpointing, *autocast


@contextlib.contextmanager
def _sandbox(root: nn.Module, training: bool) -> Iterator[None]:
    """Sets this flag, and undoes and refuses any change to the modules' attributes."""
    modules = list(root.modules())
    tables = [t for m in modules for t in (vars(m), m._modules, m._buffers, m._parameters)]
    originals = [table.copy() for table in tables]
    for module in modules:
        module.training = training
    identities, randomness = _identities(tables), _randomness()
    try:
        with (
            torch.enable_grad(),
            torch.autocast("cpu"),  # so that a forward which turns it off is noticed too
            torch.autocast("cuda", enabled=torch.cuda.is_available()),
            mock.patch.object(torch.autograd.Function, "apply", _refuse_function),
        ):
            yield
        if _identities(tables) != identities:
            raise UntraceableError("it changes its own attributes, or makes constant tensors")
        if _randomness() != randomness:
            raise UntraceableError("it draws random numbers in Python")
    except UntraceableError:
        raise
    except Exception as error:  # a forward can fail in any way on a stand-in for a tensor
        first_line = str(error).partition("\n")[0]
        raise UntraceableError(f"{type(error).__name__}: {first_line}") from error
    finally:
        for table, original in zip(tables, originals, strict=True):
            table.clear()
            table.update(original)


@contextlib.contextmanager
def _watching(root: nn.Module, reads: Reads) -> Iterator[None]:
    """Records the attributes that are read, and refuses one that could change unnoticed."""
    watched = set(root.modules())

    def read(module: nn.Module, name: str) -> Any:
        value = object.__getattribute__(module, name)
        own = name not in _BOOKKEEPING and not name.startswith("__")
        if own and not hasattr(nn.Module, name) and module in watched:
            if not _is_plain(value):
                raise UntraceableError(f"it uses {name}, a {type(value).__name__}")
            reads[module, name] = value
        return value

    with mock.patch.object(nn.Module, "__getattribute__", read):
        yield


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return isinstance(value, _PLAIN) or inspect.isroutine(value)


def _check_names(function: Any) -> None:
    code = getattr(function, "__code__", None)
    if code and not function.__module__.startswith("torch."):
        for name in sorted(_QUESTIONS.intersection(code.co_names)):
            raise UntraceableError(f"it calls {name}")


def _refuse_function(*arguments: Any, **keywords: Any) -> NoReturn:
    raise UntraceableError("it uses an autograd.Function")


def _identities(tables: list[dict[str, Any]]) -> list[list[int]]:
    return [list(map(id, table.values())) for table in tables]


def _randomness() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))
