"""A few of the samples that between them show a compiler everything that all of them would."""

import re

from amd_backend.checking.records import all_samples
from amd_backend.checking.trial import plan
from amd_backend.core import plan as planning
from amd_backend.devices.host import HostDevice


def features(executor):
    """Its variant, and in its kernel file: each option, each type, and how each operand is used."""
    source = executor._aligned.source
    found = {executor._choice.variant}
    found.update(re.findall(r"constexpr bool (.*);", source.constants))
    for name, ctype in re.findall(r"using (\w+) = (.*);", source.constants):
        view = re.match(r"View<(\w+), (\w+)", ctype)
        found.update([f"{name} present", *view.groups()] if view else [f"{name} {ctype}"])
        if view and name in ("X", "Y"):
            found.add(f"{name} {view[1]}")
    return {(source.file, feature) for feature in found}


def covering_sources(target, monkeypatch):
    """The source of each chosen problem, by its line. Every kernel file has 64-bit indices once."""
    device = HostDevice(target)
    candidates = {problem.line: plan(problem, device) for problem in all_samples()}
    with monkeypatch.context() as patch:
        patch.setattr(planning, "INDEX_LIMIT", 0)
        wide = {(e := plan(p, device))._aligned.source.file: (p, e) for p in all_samples()}
    candidates |= {f"{problem} (64-bit)": executor for problem, executor in wide.values()}

    offers = {line: features(executor) for line, executor in candidates.items()}
    uncovered, chosen = set().union(*offers.values()), {}
    while uncovered:
        line = max(offers, key=lambda line: len(offers[line] & uncovered))
        chosen[line] = candidates[line]._aligned.source
        uncovered -= offers[line]
    return chosen
