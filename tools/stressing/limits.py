"""Tensors past 2**32 elements, and running out of memory."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np

from amd_backend.checking.harness import harness
from amd_backend.checking.memory import Guarded
from amd_backend.checking.passes import passes_of
from amd_backend.checking.problem import Problem
from amd_backend.checking.records import RECORDS_BY_NAME
from amd_backend.checking.runner import Verdict
from amd_backend.checking.tolerance import Expected, measure, roundings
from amd_backend.checking.trial import Trial, WrongResultError
from amd_backend.core import function
from amd_backend.core.arrays import Array
from amd_backend.core.layout import Layout
from amd_backend.devices import Device
from tools.stressing.concurrency import each_problem, expect_bits, verified_bits
from tools.stressing.run import Run

HUGE_ELEMENTS = 2**32
_TILE_ELEMENTS = 2**21
_SUMMED_OVER_THE_BATCH = ("dscale", "dshift", "dslope", "dweights", "dbias")
_BATCH_SECOND = ("final_state", "dinitial_state")


def huge(run: Run) -> Iterator[Verdict]:
    templates = [
        f"{r.name} {line} seed={run.seed}"
        for r in RECORDS_BY_NAME.values()
        for line in r.tall_arguments
    ]
    for index, template in enumerate(templates):
        if run.goes_on(index) and run.owns(index):
            yield _huge_verdict(run, template, index)


def _huge_verdict(run: Run, template: str, index: int) -> Verdict:
    inputs = passes_of(Problem.parse(template.format(n=1)), run.device)[0].ports.layouts
    row = next(iter(inputs.values())).size
    rows = _TILE_ELEMENTS // row | 1  # odd, so that an offset which wraps round finds other data
    copies = HUGE_ELEMENTS // (rows * row) + 2
    tile, line = Problem.parse(template.format(n=rows)), template.format(n=rows * copies)
    verdict = run.judge(
        line, lambda whole, device: _check_tiled(tile, whole, device, copies), index + 1
    )
    harness(run.device).release_memory()
    if verdict.failure.startswith(("MemoryError", "OutOfMemoryError")):
        return Verdict(line, skipped="huge: the device has too little memory")
    return verdict


def _check_tiled(tile: Problem, whole: Problem, device: Device, copies: int) -> None:
    """The input is one tile over and over, so the reference for a tile serves for all of it."""
    trial = Trial(tile, device)
    arrays: dict[str, Array] = {}
    for a_pass, memory in zip(passes_of(whole, device), trial.memories, strict=True):
        layouts = a_pass.ports.layouts
        arrays = {p: arrays[p] for p in layouts if p in arrays and p not in a_pass.ports.written}
        arrays |= {p: _tiled(device, memory[p], layouts[p]) for p in layouts if p not in arrays}
        a_pass.execute(arrays)

    trial.verify()
    compute_type = trial.executor.op.compute_type
    for name in trial.results.keys() - {"workspace"}:
        expected, array = trial.expected[name], arrays[name]
        if name.startswith(_SUMMED_OVER_THE_BATCH):
            longer = roundings(compute_type, copies) / roundings(compute_type, 1)
            expected = Expected(expected.value * copies, expected.slack * copies * longer)
        before = (slice(None),) * name.startswith(_BATCH_SECOND)
        rows, seen = expected.value.shape[len(before)], None
        for start in range(0, array.shape[len(before)], rows):
            part = harness(device).download(array[(*before, slice(start, start + rows))])
            bits = part.ravel("K").view(np.uint8)
            if seen is None or not np.array_equal(bits, seen):
                error, seen = (
                    measure(part.astype(np.float64), Layout.of(part).element, expected),
                    bits,
                )
                if error.ratio > 1:
                    raise WrongResultError(
                        f"{name} is off by {error.largest:.3g} from row {start} on"
                    )


def _tiled(device: Device, tile: Guarded, layout: Layout) -> Array:
    """The tile's bytes, repeated to fill the layout. For a result they are poison."""
    buffer: Any = harness(device).buffer(layout.nbytes)
    filled = min(tile.layout.nbytes, layout.nbytes)
    harness(device).queue_copy(tile.bytes[:filled], buffer)
    while filled < layout.nbytes:
        more = min(filled, layout.nbytes - filled)
        harness(device).queue_copy(buffer[:more], buffer[filled:])
        filled += more
    return harness(device).view(buffer, 0, *layout.storage)


def out_of_memory(run: Run) -> Iterator[Verdict]:
    """A call that cannot allocate raises MemoryError and writes nothing, and the next one works."""

    def checker(problem: Problem, device: Device) -> None:
        bits, trial = verified_bits(problem, device), Trial(problem, device)
        _ask_for_too_much(problem, device)
        for allowed in itertools.count():
            try:
                with _exhausted_after(allowed, device):
                    results = trial.call_function()
                break
            except MemoryError:
                _verify_untouched(trial)
        expect_bits(bits, trial.bits(results), "after running out of memory")

    return (run.judge(line, checker, end) for line, end in each_problem(run))


@contextlib.contextmanager
def _exhausted_after(allowed: int, device: Device) -> Iterator[None]:
    """Later allocations ask the real allocator for a petabyte, so each fails in its turn."""
    allocator, made = device.allocator, itertools.count()

    def greedy(*arguments: Any) -> Any:
        return lambda: (
            allocator(*arguments)() if next(made) < allowed else harness(device).buffer(2**50)
        )

    with mock.patch.object(device, "allocator", greedy), mock.patch.object(function, "_cache", {}):
        yield


def _ask_for_too_much(problem: Problem, device: Device) -> None:
    """One element, broadcast to a petabyte."""
    record, shape = RECORDS_BY_NAME[problem.primitive], (2**40, 2**4, 2**4)
    x = harness(device).view(harness(device).buffer(4), 0, shape, np.dtype(np.float32), (0, 0, 0))
    try:
        record.call_on(x)
    except MemoryError:
        return
    raise WrongResultError(f"a result of {4 * math.prod(shape)} bytes raised no MemoryError")


def _verify_untouched(trial: Trial) -> None:
    for port, memory in trial.memory.items():
        if not memory.is_intact(written=False):
            raise WrongResultError(f"{port} was written by a call that failed: {trial.problem}")
