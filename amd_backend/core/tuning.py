"""Settings, variants and classes of problems: what tuning chooses from, and what it chooses for."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple, Self, dataclass_transform

from amd_backend.core.axes import next_power_of_two
from amd_backend.core.plan import Plan
from amd_backend.devices import Target

CHOICES: dict[str, tuple[int, ...]] = {}
"""Each setting's values that tuning may try, the default first. Most have no other."""
_GROUPS: list[set[str]] = []


def choice(default: int, *others: int) -> Any:
    """A setting that tuning varies. Any mix of such values must suit any problem."""
    return field(default=default, metadata={"others": others})


@dataclass_transform(frozen_default=True)
class Settings:
    """A loop's or a primitive's tuned values, with their defaults. None affects correctness."""

    def __init_subclass__(cls) -> None:
        own = fields(dataclass(frozen=True)(cls))  # type: ignore[arg-type]
        _GROUPS.append({each.name for each in own})
        for each in own:
            CHOICES[each.name] = getattr(cls, each.name), *each.metadata.get("others", ())

    @classmethod
    @functools.cache
    def of(cls, target: Target) -> Self:
        return cls(**{name: value for name, value in target.tuning if hasattr(cls, name)})


def are_related(*names: str) -> bool:
    """Whether they are several settings of one loop or primitive."""
    return len(set(names)) > 1 and any(group.issuperset(names) for group in _GROUPS)


def tuned(target: Target, **values: int) -> Target:
    """The target, with these values in place of the defaults of the settings of their names."""
    if unknown := values.keys() - CHOICES.keys():
        raise ValueError(f"{min(unknown)} is not a tuned setting")
    return replace(target, tuning=frozenset((dict(target.tuning) | values).items()))


class Configuration(NamedTuple):
    """How a plan departs from the default one."""

    variant: str = ""
    """The first to ask."""
    settings: Mapping[str, int] = {}

    def __or__(self, other: "Configuration") -> "Configuration":
        return Configuration(other.variant or self.variant, {**self.settings, **other.settings})

    def __str__(self) -> str:
        words = [self.variant, *(f"{name}={value}" for name, value in self.settings.items())]
        return ", ".join(filter(None, words)) or "the defaults"


class ProblemClass(NamedTuple):
    """Problems that share a Configuration."""

    name: str
    min_bytes: int = 0
    """A problem with less is no guide to the others."""
    variants: tuple[str, ...] | None = None
    """Those that it may start from, if not all."""


def up_to(size: int, step: int = 2) -> str:
    """A class of sizes, which ends at a power of `step`: 2 or 4."""
    limit = next_power_of_two(size)
    return f"up to {limit * (2 if step == 4 and limit.bit_length() % 2 == 0 else 1)}"


Planner = Callable[[Any, Target], Plan | str]
"""From what Op.loop gives, a plan or the reason for declining."""


class Variant(NamedTuple):
    """One strategy for an Op. A plain Planner stands for one with the defaults below."""

    planner: Planner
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
