"""Gives a module of a user's class some methods of ours, in a way that copies and pickles."""

import functools
import inspect
from typing import Any

_mixtures: dict[tuple[type, type], type] = {}


def mixed(ours: type, theirs: Any) -> type:
    """A subclass of both, which passes for `theirs`."""
    if (ours, theirs) in _mixtures:
        return _mixtures[ours, theirs]

    def reduce(self: Any, protocol: int) -> tuple[Any, ...]:
        return blank, (ours, theirs), self.__getstate__()

    names = {name: getattr(theirs, name) for name in ("__module__", "__qualname__", "__doc__")}
    mixture: Any = type(theirs.__name__, (ours, theirs), {**names, "__reduce_ex__": reduce})
    if inspect.getfullargspec(mixture.forward).varargs:  # it passes them on, and tools read them
        general = mixture.forward
        mixture.forward = functools.wraps(theirs.forward)(lambda *a, **k: general(*a, **k))
    return _mixtures.setdefault((ours, theirs), mixture)


def blank(ours: type, theirs: type) -> Any:
    """Pickles name this function, so it must stay where it is."""
    return object.__new__(mixed(ours, theirs))
