"""Gives a module of a user's class some methods of ours, in a way that copies and pickles."""

import abc
import dis
import functools
import inspect
from typing import Any

from torch import nn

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


def asks_for_classes(module: nn.Module) -> bool:
    """Whether its forward could tell a mixture from the class that it passes for."""
    code = getattr(inspect.unwrap(type(module).forward), "__code__", None)
    asking = ("LOAD_GLOBAL", "type"), ("LOAD_ATTR", "__class__")
    return any((i.opname, i.argval) in asking for i in (dis.get_instructions(code) if code else ()))


def overrides(kind: type, *names: str) -> bool:
    """Whether any of these methods of a module's class is not nn.Module's."""
    return any(getattr(kind, name) is not getattr(nn.Module, name) for name in names)


def mixed(ours: Any, theirs: Any) -> type:
    """A subclass of both, which passes for `theirs`.

    A norm of ours goes between the user's class and PyTorch's, so that the user's overrides come
    first and their super() reaches ours. Anything else wraps the user's forward.
    """
    if (ours, theirs) in _mixtures:
        return _mixtures[ours, theirs]

    def reduce(self: Any, protocol: int) -> tuple[Any, ...]:
        return blank, (ours, theirs), self.__getstate__()

    names = {name: getattr(theirs, name) for name in ("__module__", "__qualname__", "__doc__")}
    names |= {"__reduce_ex__": reduce, "_mixed_from": theirs}
    if ours.__bases__ == (nn.Module,):
        bases = ours, theirs
        # Tools read the signature.
        names["forward"] = functools.wraps(theirs.forward)(lambda *a, **k: ours.forward(*a, **k))
    elif issubclass(theirs, nn.SyncBatchNorm):  # which ours does not subclass
        bases = theirs, type(ours.__name__, (ours, nn.SyncBatchNorm), {})
    else:
        bases = theirs, ours
    mixture = type(theirs)(theirs.__name__, (_shield(theirs), *bases), names)
    return _mixtures.setdefault((ours, theirs), mixture)


def _shield(theirs: Any) -> type:
    """A first base for a mixture, which keeps the user's __init_subclass__ from hearing of it.

    A first base also sets the layout in memory, which must match for `__class__` to be assigned.
    """
    base = theirs
    while base.__dictoffset__:
        base = base.__base__  # in the end object, ABC, Generic or the like
    return type("Shield", (base,), {"__init_subclass__": lambda cls: None, "__orig_bases__": ()})


def unmixed(kind: type) -> Any:
    """The class as the user wrote it."""
    return vars(kind).get("_mixed_from", kind)


def blank(ours: type, theirs: type) -> Any:
    """Pickles name this function, so it must stay where it is."""
    return object.__new__(mixed(ours, theirs))
