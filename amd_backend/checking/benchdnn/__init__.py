"""Reads the batch files of benchdnn, oneDNN's test driver, as problems."""

from collections.abc import Iterator
from pathlib import Path

from amd_backend.checking.benchdnn.batch import read_batch
from amd_backend.checking.benchdnn.drivers import DRIVERS, SkippedError
from amd_backend.checking.problem import Problem
from amd_backend.checking.runner import Case

__all__ = ["DRIVERS", "read_cases"]


def read_cases(path: Path, driver: str) -> Iterator[Case]:
    """One case for each problem and combination of options. A mistake names its file and line."""
    translate, defaults = DRIVERS[driver]
    for entry in read_batch(path, defaults):
        try:
            yield Case(Problem.parse(translate(entry.descriptor, entry.options)).line)
        except SkippedError as reason:
            yield Case(f"{entry.descriptor} at {entry.place}", skipped=str(reason))
        except (ValueError, TypeError) as error:
            changed = (f"--{k}={v}" for k, v in entry.options.items() if v != defaults[k])
            raise ValueError(
                f"{entry.place}: {error}, in {' '.join([*changed, entry.descriptor])}"
            ) from None
