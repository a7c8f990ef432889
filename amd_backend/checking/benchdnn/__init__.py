"""Reads the batch files of benchdnn, oneDNN's test driver, as problems."""

from collections.abc import Iterator
from pathlib import Path

from amd_backend.checking.benchdnn.batch import read_batch
from amd_backend.checking.benchdnn.drivers import DRIVERS
from amd_backend.checking.benchdnn.tensors import reason_to_skip
from amd_backend.checking.problem import Problem
from amd_backend.checking.runner import Case

__all__ = ["DRIVERS", "read_cases"]


def read_cases(path: Path, driver: str) -> Iterator[Case]:
    """One case for each problem and combination of options. A mistake names its file and line."""
    translate, defaults = DRIVERS[driver]
    for entry in read_batch(path, defaults):
        try:
            line = translate(entry.descriptor, entry.options)
        except (ValueError, TypeError) as error:
            changed = (f"--{k}={v}" for k, v in entry.options.items() if v != defaults[k])
            raise ValueError(
                f"{entry.place}: {error}, in {' '.join([*changed, entry.descriptor])}"
            ) from None
        if not (reason := reason_to_skip(line)):
            try:
                line = Problem.parse(line).line
            except (ValueError, TypeError) as error:
                reason = f"refused: {error}"
        yield Case(f"{entry.descriptor} at {entry.place}", reason) if reason else Case(line)
