"""Random problems, in families that share their kernels."""

import itertools
import math
from collections.abc import Iterator

from amd_backend.checking import runner
from amd_backend.checking.dice import Dice, Shape
from amd_backend.checking.passes import passes_of
from amd_backend.checking.problem import Problem
from amd_backend.checking.records import RECORDS_BY_NAME
from amd_backend.checking.runner import Verdict
from amd_backend.checking.values import HOSTILE
from amd_backend.devices import Device
from amd_backend.devices.source import Source
from tools.stressing.run import Run

FAMILY_SIZE = 25
_SHAPES_TRIED = 16
_DRAWS_FOR_A_VARIANT = 2000


def random_problems(run: Run) -> Iterator[Verdict]:
    return runner.run((lines for _, lines in families(run, FAMILY_SIZE)), run.device, run.jobs)


def families(run: Run, size: int) -> Iterator[tuple[int, list[str]]]:
    """This shard's families, each with the number of problems in all the families up to its end."""
    for index in itertools.count():
        if not run.goes_on(index * size):
            return
        if run.owns(index):
            end = int(min((index + 1) * size, run.count))
            yield end, family(run, index, size)[: end - index * size]


def family(run: Run, index: int, size: int) -> list[str]:
    """One draw of options, on shapes that need no other kernels and on different values.

    The variants take turns, so that the rare ones get their share.
    """
    variants = [
        (r, name) for r in RECORDS_BY_NAME.values() for name in r.variants_on(run.device.target)
    ]
    record, variant = variants[index % len(variants)]
    dice = Dice(f"{run.seed} {index}")
    for draws in range(_DRAWS_FOR_A_VARIANT):
        least = min(1 + draws**2, run.max_elements // 4 + 1)  # the rare variants need large shapes
        options, shape = dice.seed(), dice.shape(run.max_elements, min_rank=2, least=least)
        first = record.draw(Dice(options), shape)
        if passes_of(first, run.device)[-1].executor.plan.variant == variant:
            break
    kernels = _kernels(first, run.device)
    others = (_nearby(shape, dice, run.max_elements) for _ in range(min(size, _SHAPES_TRIED)))
    relatives = (record.draw(Dice(options), other) for other in others)
    problems = [first, *(p for p in relatives if _kernels(p, run.device) == kernels)]
    return [
        f"{problem} seed={dice.seed()}" + f" data={dice.pick(list(HOSTILE))}" * dice.chance(0.5)
        for problem in itertools.islice(itertools.cycle(problems), size)
    ]


def _kernels(problem: Problem, device: Device) -> list[Source]:
    return [
        p.source for a_pass in passes_of(problem, device) for p in a_pass.executor.program.modules
    ]


def _nearby(shape: Shape, dice: Dice, most: int) -> Shape:
    """With one extent changed: usually by whole packs, and now and then to nothing."""
    axis = dice.pick(range(len(shape)))
    extent = shape[axis]
    steps = (-8, 8, 16, -2, 2, 1, extent, -extent // 16 * 8, -extent)
    other = (*shape[:axis], max(extent + dice.pick(steps), 0), *shape[axis + 1 :])
    return other if math.prod(other) <= most else shape
