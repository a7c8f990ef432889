"""Runs every primitive's samples under a memory checker, each array in an allocation of its own."""

import argparse
import os
import shutil
import subprocess
import sys

from amd_backend.checking.dice import Dice
from amd_backend.checking.problem import Problem
from amd_backend.checking.records import RECORDS_BY_NAME
from amd_backend.checking.trial import Trial
from amd_backend.devices import Device, gpu_device, host_device
from amd_backend.devices.host import Emulation, HostDevice
from amd_backend.devices.toolchain import find_compiler

SANITIZED = Emulation(
    flags=(
        *("-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-lubsan", "-g1"),
        "-O0",  # it builds in half the time, and optimizes no access away
    )
)


def host_environment() -> dict[str, str] | None:
    """What a process needs to load sanitized kernels, or None if the compiler has no libasan."""
    command = [*find_compiler().command, "-print-file-name=libasan.so"]
    library = subprocess.run(command, capture_output=True, text=True).stdout.strip()
    if not os.path.isabs(library):
        return None
    # Python never frees everything, and a fiber's frames must stay on its own stack.
    return {"LD_PRELOAD": library, "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0"}


def run_problems(problems: list[Problem], device: Device) -> None:
    os.environ.pop("LD_PRELOAD", None)  # it would slow the compiler down
    for problem in problems:
        print(problem, flush=True)
        Trial(problem, device, guard_bytes=0).verify()
    print(f"{len(problems)} problems ran")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "tool",
        choices=("host", "memcheck", "racecheck"),
        help="host is ASan with UBSan; the others are compute-sanitizer's, for an NVIDIA GPU",
    )
    parser.add_argument("--primitive", default="", help="only this one, or those that start so")
    parser.add_argument(
        "--random", type=int, default=0, metavar="N", help="add N random problems of each"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    problems = []
    records = [r for name, r in RECORDS_BY_NAME.items() if name.startswith(options.primitive)]
    for record in [r for r in records if r.name == options.primitive] or records:
        dice = Dice(f"{options.seed} {record.name}")
        drawn = [record.draw(dice, dice.shape(50_000, min_rank=2)) for _ in range(options.random)]
        problems += [*record.samples, *drawn]
    if not problems:
        parser.error(f"no primitive's name starts with {options.primitive!r}")

    if options.inside and options.tool == "host":
        run_problems(problems, HostDevice(host_device().target, SANITIZED))
        return 0
    if options.inside:
        import cupy

        cupy.cuda.set_allocator(None)  # inside a pool's block, a stray access would go unseen
        run_problems(problems, gpu_device(library="cupy"))
        return 0

    again = [sys.executable, *sys.argv, "--inside"]
    if options.tool == "host":
        if (environment := host_environment()) is None:
            parser.error("the compiler has no libasan: install g++, and name it in CXX")
        return subprocess.run(again, env=os.environ | environment).returncode
    if not shutil.which("compute-sanitizer"):
        parser.error("compute-sanitizer is not on PATH: it comes with the CUDA toolkit")
    # cuda-bindings probes the driver for newer functions, and each miss would count as an error.
    # A failed call of ours raises anyway.
    checker = ["compute-sanitizer", "--tool", options.tool, "--report-api-errors", "no"]
    checker += ["--error-exitcode", "1"]
    return subprocess.run([*checker, *again]).returncode


if __name__ == "__main__":
    sys.exit(main())
