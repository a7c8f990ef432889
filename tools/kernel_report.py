"""Prints the registers, LDS and occupancy of the benchmark's kernels, compiled for AMD GPUs."""

import argparse
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor

from amd_backend.checking.problem import Problem, brief
from amd_backend.checking.trial import plan
from amd_backend.core.executor import Executor
from amd_backend.core.plan import Plan
from amd_backend.devices.host import HostDevice
from amd_backend.devices.target import TARGETS
from tools.benchmark import cases, convolutions, matching, products
from tools.benchmark.rnns import rnns
from tools.offline.code_object import Kernel, read_kernels
from tools.offline.faults import faults, launched
from tools.offline.toolchains import AMD_BUILDS, Toolchain, absent

_COLUMNS = ("wave", "threads", "VGPRs", "SGPRs", "spills", "scratch", "LDS", "waves/SIMD")
_WIDE_COLUMNS = ("16B loads", "16B stores")

Report = tuple[str, list[str]]
"""A problem's part of the table, and its faults."""


def reports(toolchain: Toolchain, architecture: str, problems: list[Problem]) -> list[Report]:
    steps = [_steps(plan(problem, HostDevice(TARGETS[architecture]))) for problem in problems]
    compiled = toolchain.compile_all((text for each in steps for text in each), architecture)
    kernels = {text: read_kernels(*code) for text, code in compiled.items()}
    return [
        _report(problem, [(executor, kernels[text]) for text, executor in own.items()])
        for problem, own in zip(problems, steps, strict=True)
    ]


def _steps(whole: Executor) -> dict[str, Executor]:
    """An executor for each step alone, by its source."""
    return {
        module.source.text: Executor(whole.op, whole.runs_on, Plan([module.step]))
        for module in whole.program.modules
    }


def _report(problem: Problem, steps: list[tuple[Executor, dict[str, Kernel]]]) -> Report:
    lines = [brief(problem)]
    for executor, kernels in steps:
        for k in launched(executor, kernels):
            figures = (k.wave_size, k.threads, k.vector_registers, k.scalar_registers, k.spills)
            wide = (k.code.wide_loads, k.code.wide_stores)
            more = (k.scratch_bytes, k.lds_bytes, k.waves_per_simd(executor.runs_on.target), *wide)
            lines.append(_row(k.name, *figures, *more))
    found = [fault for step in steps for fault in faults(*step)]
    return "\n".join([*lines, *(f"  FAULT: {fault}" for fault in found)]), found


def _row(name: str, *cells: object) -> str:
    widths = (len(column) + 2 for column in (*_COLUMNS, *_WIDE_COLUMNS))
    return f"  {name:28}" + "".join(f"{c:>{max(w, 7)}}" for c, w in zip(cells, widths, strict=True))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    architectures = sorted({architecture for _, architecture in AMD_BUILDS})
    parser.add_argument("--target", choices=architectures, help="default: all of them")
    parser.add_argument("--match", default="", help="only the cases whose line has this regex")
    options = parser.parse_args()
    builds = [build for build in AMD_BUILDS if options.target in (None, build[1])]
    if missing := absent("clang-22", *(part for chain, _ in builds for part in chain.parts)):
        parser.error(f"{missing[0]} is not installed: run scripts/install-toolchains")
    try:
        groups = matching({"": cases()} | products() | convolutions() | rnns(), options.match)
    except (re.error, ValueError) as error:
        parser.error(str(error))

    total, problems = 0, [problem for group in groups.values() for problem in group]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        jobs = [pool.submit(reports, *build, problems) for build in builds]
        for (toolchain, architecture), job in zip(builds, jobs, strict=True):
            print(f"\n{architecture}, by {toolchain.name}\n{_row('', *_COLUMNS, *_WIDE_COLUMNS)}")
            for text, found in job.result():
                total += len(found)
                print(text, flush=True)
    print(f"\n{total} faults")
    return 1 if total else 0


if __name__ == "__main__":
    sys.exit(main())
