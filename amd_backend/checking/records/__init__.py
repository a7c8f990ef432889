"""The record of every primitive."""

from amd_backend.checking.problem import Problem
from amd_backend.checking.record import Primitive
from amd_backend.checking.records import (
    batch_norm,
    elementwise,
    group_norm,
    layer_norm,
    prelu,
    reduce,
    reorder,
    shuffle,
    softmax,
    windows,
)

_MODULES = (
    batch_norm,
    elementwise,
    group_norm,
    layer_norm,
    prelu,
    reduce,
    reorder,
    shuffle,
    softmax,
    windows,
)
PRIMITIVES: dict[str, Primitive] = {r.name: r for module in _MODULES for r in module.RECORDS}


def record_of(problem: Problem) -> Primitive:
    if problem.primitive not in PRIMITIVES:
        raise ValueError(f"{problem.primitive!r} is not one of {', '.join(PRIMITIVES)}")
    return PRIMITIVES[problem.primitive]


def all_samples() -> list[Problem]:
    return [problem for record in PRIMITIVES.values() for problem in record.samples]
