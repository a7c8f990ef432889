"""A few of the samples that between them show a compiler everything that all of them would."""

import functools
import re

from amd_backend import Layout
from amd_backend.checking.records import all_samples
from amd_backend.checking.trial import plan
from amd_backend.core import formula
from amd_backend.core import plan as planning
from amd_backend.core.executor import Executor
from amd_backend.core.post_ops import ELTWISE
from amd_backend.devices.gpu import FILL_SOURCE
from amd_backend.devices.host import HostDevice
from amd_backend.primitives.eltwise import FROM_Y, EltwiseOp


def features(executor, source, in_depth):
    """Its variant, options and operands, and the types, accesses and post-ops that it uses.

    Those three are shared headers' code. They count for each kernel file only if it is `in_depth`.
    """
    own = {executor.plan.variant, *re.findall(r"constexpr bool (.*);", source.constants)}
    shared = set(re.findall(r"struct (\w+)|(\w+Op|Number|Bound|BlockedMap)", source.constants))
    details = set()
    for name, ctype in re.findall(r"using (\w+) = (.*);", source.constants):
        own.add((name, re.match(r"\w+", ctype)[0]))
        if view := re.match(r"View<(\w+), (\w+)", ctype):
            shared.update(view.groups())
            shared.update([f"{name} {view[1]}"] if name in ("X", "Y") else [])
        else:
            details.add((name, ctype))
    if source.file in in_depth:
        own |= shared | details
    return shared | {(source.file, feature) for feature in own}


def every_slope(device):
    """The derivatives of all the element-wise algorithms, in one formula."""
    names = [f"{op}_slope_from_x" for op in ELTWISE if op != "round"]
    names += [f"{op}_slope_from_y" for op in FROM_Y]

    class EverySlope(EltwiseOp):
        def formula(self, terms):
            slopes = (formula.eltwise(name, (0.5, 2.0), terms["x"]) for name in names)
            return functools.reduce(functools.partial(formula.binary, "add"), slopes)

    return Executor(EverySlope(Layout(64, "f32"), "relu"), device)


def covering_sources(target, in_depth, built_elsewhere, monkeypatch):
    """The source of each chosen problem, by its line.

    Each kernel file has one. Beyond that, none is chosen for what `built_elsewhere` already shows.
    """
    device = HostDevice(target)
    executors = {problem.line: plan(problem, device) for problem in all_samples()}
    executors |= {"every slope": every_slope(device)}
    with monkeypatch.context() as patch:
        patch.setattr(planning, "INDEX_LIMIT", 0)
        executors |= {f"{problem} (64-bit)": plan(problem, device) for problem in all_samples()}
    candidates = {
        f"{line} ({number})": (executor, program.source)
        for line, executor in executors.items()
        for number, program in enumerate(executor.program.modules)
    }
    offers = {
        line: features(executor, source, in_depth) | {source.file}
        for line, (executor, source) in candidates.items()
    }
    uncovered, chosen = set().union(*offers.values()), {}
    for executor in (plan(problem, device) for problem in built_elsewhere):
        for module in executor.program.modules:
            uncovered -= features(executor, module.source, in_depth)
    while uncovered:
        line = max(offers, key=lambda line: len(offers[line] & uncovered))
        chosen[line] = candidates[line][1]
        uncovered -= offers[line]
    return chosen | {"a captured fill": FILL_SOURCE}
