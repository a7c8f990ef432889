"""A few of the samples that between them show a compiler everything that all of them would."""

import re

from amd_backend.checking.records import all_samples
from amd_backend.checking.trial import plan
from amd_backend.core import plan as planning
from amd_backend.devices.host import HostDevice
from tests.support import stage_executors


def features(executor, source):
    """Its variant, and in its kernel file: each option, each type, and how each operand is used."""
    found = {
        executor._choice.variant,
        *re.findall(r"struct (\w+)|(\w+Op|Number|Bound|BlockedMap)", source.constants),
    }
    found.update(re.findall(r"constexpr bool (.*);", source.constants))
    for name, ctype in re.findall(r"using (\w+) = (.*);", source.constants):
        view = re.match(r"View<(\w+), (\w+)", ctype)
        found.update([f"{name} present", *view.groups()] if view else [f"{name} {ctype}"])
        if view and name in ("X", "Y"):
            found.add(f"{name} {view[1]}")
    return {(source.file, feature) for feature in found}


def covering_sources(target, monkeypatch):
    """The source of each chosen problem, by its line."""
    device = HostDevice(target)
    executors = {problem.line: plan(problem, device) for problem in all_samples()}
    executors |= stage_executors(device)
    with monkeypatch.context() as patch:
        patch.setattr(planning, "INDEX_LIMIT", 0)
        executors |= {f"{problem} (64-bit)": plan(problem, device) for problem in all_samples()}
    candidates = {
        f"{line} ({number})": (executor, program.source)
        for line, executor in executors.items()
        for number, program in enumerate(executor._programs)
    }
    offers = {line: features(*candidate) for line, candidate in candidates.items()}
    uncovered, chosen = set().union(*offers.values()), {}
    while uncovered:
        line = max(offers, key=lambda line: len(offers[line] & uncovered))
        chosen[line] = candidates[line][1]
        uncovered -= offers[line]
    return chosen
