"""Gives a module of a user's class some methods of ours, in a way that copies and pickles."""

import abc
import dis
import functools
import inspect
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from torch import nn

_ASKING = ("LOAD_GLOBAL", "type"), ("LOAD_ATTR", "__class__")
_ARITHMETIC = ("forward", "_apply_instance_norm")
_mixtures: dict[tuple[type, type], type] = {}


def obstacle(module: nn.Module, ours: type, *added: str) -> str:
    """Why the module cannot take on our class, which adds these attributes, if it cannot."""
    kind = unmixed(type(module))
    if "parametrizations" in module._modules:
        return "it has a parametrization"
    if "_initialize_hook" in vars(module):
        return "it is lazy and has not run yet"
    if type(kind) not in (type, abc.ABCMeta):
        return f"its class has the metaclass {type(kind).__name__}"
    if overrides(kind, "__reduce__", "__reduce_ex__"):
        return "its class has its own __reduce__ or __reduce_ex__"
    if "forward" in vars(module):
        return "its forward has been replaced"
    taken = [name for name in added if name in dir(module) and not isinstance(module, ours)]
    return f"it has its own {taken[0]}" if taken else ""


def norm_obstacle(module: nn.Module, stock: type, ours: type, *added: str) -> str:
    """Why a norm of one of PyTorch's classes cannot have our arithmetic, if there is a reason."""
    for name in _ARITHMETIC:
        known = getattr(stock, name, None), getattr(ours, name, None)
        if name in vars(module) or getattr(type(module), name, None) not in known:
            return f"it has its own {name}"
    return obstacle(module, ours, *added)


def reclass(module: nn.Module, ours: type) -> None:
    """Gives a norm our class, or a mixture if its own is a user's."""
    written = unmixed(type(module))
    plain = written.__module__.startswith(("torch.nn.modules.", "amd_backend.torch"))
    module.__class__ = ours if plain else mixed(ours, written)


def require_module(model: Any) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; it must be a torch.nn.Module")


def open_to_class_tests(model: nn.Module) -> set[nn.Module]:
    """The modules whose parent's forward could tell a mixture from the class that it passes for."""
    parents = [m for m in model.modules() if _asks_for_classes(type(m))]
    found = [child for parent in parents for child in parent.children()]
    for module in found:
        if isinstance(module, nn.Sequential | nn.ModuleList | nn.ModuleDict):
            found += module.children()
    return set(found)


def _asks_for_classes(kind: type) -> bool:
    """Looks in its forward, and in the methods and functions that this names, but not PyTorch's."""
    names: list[tuple[str, dict[str, Any]]] = [("forward", {})]
    seen = set()
    for name, scope in names:
        for value in (*(vars(base).get(name) for base in kind.__mro__), scope.get(name)):
            function = inspect.unwrap(value) if inspect.isfunction(value) else None
            if not inspect.isfunction(function) or function in seen or _is_library(function):
                continue
            seen.add(function)
            for step in _instructions(function.__code__):
                if (step.opname, step.argval) in _ASKING:
                    return True
                names += [(step.argval, function.__globals__)] * (step.opcode in dis.hasname)
    return False


def _is_library(function: Any) -> bool:
    return str(function.__module__).startswith(("torch.", "amd_backend."))


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _instructions(inner)


def overrides(kind: type, *names: str) -> bool:
    """Whether any of these methods of a module's class is not nn.Module's."""
    return any(getattr(kind, name) is not getattr(nn.Module, name) for name in names)


def mixed(ours: Any, original: Any) -> type:
    """A subclass of both, which passes for `original`.

    A norm of ours goes between the user's class and PyTorch's, so that the user's overrides come
    first and their super() reaches ours. Anything else wraps the user's forward.
    """
    if (ours, original) in _mixtures:
        return _mixtures[ours, original]

    def reduce(self: Any, protocol: int) -> tuple[Any, ...]:
        return blank, (ours, original), self.__getstate__()

    names = {name: getattr(original, name) for name in ("__module__", "__qualname__", "__doc__")}
    names |= {"__reduce_ex__": reduce, "_mixed_from": original}
    if ours.__bases__ == (nn.Module,):
        bases = ours, original
        names["forward"] = _disguised(lambda *a, **k: ours.forward(*a, **k), original.forward)
    elif issubclass(original, nn.SyncBatchNorm):  # which ours does not subclass
        bases = original, type(ours.__name__, (ours, nn.SyncBatchNorm), {})
    else:
        bases = original, ours
    mixture = type(original)(original.__name__, (_shield(original), *bases), names)
    return _mixtures.setdefault((ours, original), mixture)


def _disguised(wrapper: Any, forward: Any) -> Any:
    """Tools read the forward's signature, and TorchScript its source and its global variables."""
    scope = inspect.unwrap(forward).__globals__
    # torch.compile keeps what it learns of shapes by the code, which other classes must not share.
    code = wrapper.__code__.replace(co_name=getattr(forward, "__qualname__", "forward"))
    return functools.wraps(forward)(FunctionType(code, scope, closure=wrapper.__closure__))


def _shield(original: Any) -> type:
    """A first base for a mixture, which keeps the user's __init_subclass__ from hearing of it.

    A first base also sets the layout in memory, which must match for `__class__` to be assigned.
    """
    base = original
    while base.__dictoffset__:
        base = base.__base__  # in the end object, ABC, Generic or the like
    return type("Shield", (base,), {"__init_subclass__": lambda cls: None, "__orig_bases__": ()})


def unmixed(kind: type) -> Any:
    """The class as the user wrote it."""
    return vars(kind).get("_mixed_from", kind)


def blank(ours: type, original: type) -> Any:
    """Pickles name this function, so it must stay where it is."""
    return object.__new__(mixed(ours, original))
