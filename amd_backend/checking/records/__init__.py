"""The record of every primitive. Each module here that has RECORDS is named after one."""

import importlib
import pkgutil

from amd_backend.checking.problem import Problem
from amd_backend.checking.record import Record

RECORDS_BY_NAME: dict[str, Record] = {
    record.name: record
    for module in pkgutil.iter_modules(__path__, f"{__name__}.")
    for record in getattr(importlib.import_module(module.name), "RECORDS", ())
}


def record_of(problem: Problem) -> Record:
    if problem.primitive not in RECORDS_BY_NAME:
        raise ValueError(f"{problem.primitive!r} is not one of {', '.join(RECORDS_BY_NAME)}")
    return RECORDS_BY_NAME[problem.primitive]


def all_samples() -> list[Problem]:
    return [problem for record in RECORDS_BY_NAME.values() for problem in record.samples]
