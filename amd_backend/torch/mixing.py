"""Gives a module of a user's class some methods of ours, in a way that copies and pickles."""

from typing import Any

_mixtures: dict[tuple[type, type], type] = {}


def mixed(ours: type, theirs: type) -> type:
    """A subclass of both, which passes for `theirs`."""
    if (ours, theirs) in _mixtures:
        return _mixtures[ours, theirs]

    def reduce(self: Any, protocol: int) -> tuple[Any, ...]:
        return blank, (ours, theirs), self.__getstate__()

    names = {name: getattr(theirs, name) for name in ("__module__", "__qualname__", "__doc__")}
    mixture = type(theirs.__name__, (ours, theirs), {**names, "__reduce_ex__": reduce})
    return _mixtures.setdefault((ours, theirs), mixture)


def blank(ours: type, theirs: type) -> Any:
    """Pickles name this function, so it must stay where it is."""
    return object.__new__(mixed(ours, theirs))
