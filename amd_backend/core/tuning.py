"""Tuned settings, and the variants that list other values of them to try."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self, dataclass_transform

from amd_backend.core.plan import Plan
from amd_backend.devices import Target

_names: set[str] = set()


@dataclass_transform(frozen_default=True)
class Settings:
    """A loop's or a primitive's tuned values, with their defaults. None affects correctness."""

    def __init_subclass__(cls) -> None:
        _names.update(field.name for field in fields(dataclass(frozen=True)(cls)))  # type: ignore[arg-type]

    @classmethod
    @functools.cache
    def of(cls, target: Target) -> Self:
        return cls(**{name: value for name, value in target.tuning if hasattr(cls, name)})


def tuned(target: Target, **values: int) -> Target:
    """The target, with these values in place of the defaults of the settings of their names."""
    if unknown := values.keys() - _names:
        raise ValueError(f"{min(unknown)} is not a tuned setting")
    return replace(target, tuning=frozenset((dict(target.tuning) | values).items()))


Planner = Callable[[Any, Target], Plan | str]
"""From what Op.loop gives, a plan or the reason for declining."""


class Variant(NamedTuple):
    """One strategy for an Op. A plain Planner stands for one with the defaults below."""

    planner: Planner
    configurations: Sequence[Mapping[str, int]] = ({},)
    """Values for `tuned`, the default first. An ordinary call uses no other."""
    targets: tuple[str, ...] = ("",)
    """How the names of the architectures that it is for begin."""
    prefix: str = ""
    """Of its name, which is otherwise the planner's."""

    @staticmethod
    def of(variant: "Variant | Planner") -> "Variant":
        return variant if isinstance(variant, Variant) else Variant(variant)

    @property
    def name(self) -> str:
        return self.prefix + self.planner.__name__

    def plan(self, loop: Any, target: Target) -> Plan | str:
        if not target.architecture.startswith(self.targets):
            return f"it is only for {', '.join(self.targets)}"
        return self.planner(loop, target)
