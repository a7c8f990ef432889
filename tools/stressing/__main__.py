"""Hammers amd_backend with seeded random problems. docs/checking.md describes the modes."""

import argparse
import math
import sys

from amd_backend.checking.runner import Verdict
from amd_backend.cli.report import COULD_NOT_RUN, Report, add_common_arguments, explain, positive
from amd_backend.devices import resolve_device
from tools.stressing import concurrency, limits, problems, soak
from tools.stressing.run import Run

# Each mode, and how many problems or calls it makes unless told.
MODES = {
    "random": (problems.random_problems, 500),
    "repeat": (concurrency.repeat, 100),
    "threads": (concurrency.threads, 200),
    "graph": (concurrency.graphs, 100),
    "huge": (limits.huge, 100),
    "oom": (limits.out_of_memory, 50),
    "soak": (soak.soak, 20_000),
}
_NEED_A_GPU = {"graph": "the host has no graphs", "huge": "the host is too slow for 2**32 elements"}


def main() -> int:
    parser = argparse.ArgumentParser("stress.py", description=__doc__)
    add = parser.add_argument
    add("modes", nargs="*", metavar="mode", help=f"{', '.join(MODES)} or all (default: random)")
    add("--count", type=positive, help="the problems or calls of each mode")
    add("--seconds", type=positive, help="the time after which each mode starts nothing new")
    add("--max-elements", type=positive, default=200_000, help="of a random x (default: 200000)")
    add_common_arguments(parser)
    options = parser.parse_args()
    if unknown := set(options.modes) - {*MODES, "all"}:
        parser.error(f"{min(unknown)!r} is no mode; choose from {', '.join(MODES)} and all")
    try:
        device = resolve_device(options.device)
    except Exception as error:
        explain(error)
        return COULD_NOT_RUN

    report = Report(device)
    with report.collecting():
        for name in MODES if "all" in options.modes else options.modes or ["random"]:
            mode, default_count = MODES[name]
            if device.kind == "host" and name in _NEED_A_GPU:
                report.add(Verdict(name, skipped=f"{name}: {_NEED_A_GPU[name]}"))
                continue
            count = options.count or (math.inf if options.seconds else default_count)
            run = Run(name, device, count, options, report.notes)
            before = report.passed, report.failed
            for verdict in report.follow(mode(run), None if name == "soak" else run.total, name):
                report.add(verdict)
            report.notes.append(
                f"{name}: {report.passed - before[0]} passed, {report.failed - before[1]} failed"
            )
    return report.show(options.json)


if __name__ == "__main__":
    sys.exit(main())
