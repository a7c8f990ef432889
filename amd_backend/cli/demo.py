"""Run batch norm, layer norm and reorder on ResNet-50 and BERT shapes, and check each result."""

import argparse
from typing import cast

from amd_backend.checking import timing
from amd_backend.checking.problem import Problem
from amd_backend.checking.trial import Trial, WrongResultError, bytes_moved
from amd_backend.cli.report import COULD_NOT_RUN, DEVICE_HELP, WRONG_RESULT, explain
from amd_backend.devices import Device, GpuDevice, resolve_device

_HOST_BATCH, _GPU_BATCH = 2, 64


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help=DEVICE_HELP)


def _cases(batch: int) -> list[tuple[str, str]]:
    image, tokens = f"{batch}x64x56x56", f"{batch}x512x768"
    channels = "scale=f32:64 shift=f32:64 activation=relu"
    norms = [
        ("ResNet-50", "batch_norm", f"x=f32:{image} {channels}"),
        ("ResNet-50", "batch_norm", f"x=f16:{image}:nhwc {channels}"),
        ("BERT", "layer_norm", f"x=bf16:{tokens} scale=bf16:768 shift=bf16:768"),
    ]
    ways = "forward", "backward"
    return [
        *((model, f"{name}_{way} {rest}") for model, name, rest in norms for way in ways),
        ("ResNet-50", f"reorder x=f32:{image} layout=nhwc dtype=f16"),
        ("BERT", f"reorder x=bf16:{batch}x512x12x64 layout=acbd"),
    ]


def run(options: argparse.Namespace) -> int:
    device = resolve_device(options.device)
    on_host = device.kind == "host"
    print(f"device: {device.summary}")
    print(
        "Errors are against float64. Rounding to 16 bits alone takes up to 100% of the allowance."
    )
    print("The first run of each kernel compiles it.\n")
    print(f"{'model':11}{'primitive':21}{'x':25}{'max error':>10}{'of allowed':>12}", end="")
    print("" if on_host else f"{'GB/s':>8}{'a copy':>8}")
    wrong = 0
    for model, line in _cases(_HOST_BATCH if on_host else _GPU_BATCH):
        problem = Problem.parse(line)
        print(f"{model:11}{problem.primitive:21}{line.split()[1][2:]:25}", end="", flush=True)
        try:
            print(_measure(problem, device))
        except WrongResultError as error:
            wrong += 1
            print(f"WRONG: {error}")
        except Exception as error:
            print("could not run")
            explain(error)
            return WRONG_RESULT if wrong else COULD_NOT_RUN
    print(f"\n{wrong} wrong" if wrong else "\nall results agree with float64")
    return WRONG_RESULT if wrong else 0


def _measure(problem: Problem, device: Device) -> str:
    trial = Trial(problem, device)
    error = trial.verify()
    text = f"{error.largest:10.1e}{error.ratio:12.0%}"
    if device.kind == "host":
        return text
    gpu, nbytes = cast(GpuDevice, device), bytes_moved(problem, device)
    ours = timing.time_executor(trial, gpu, timing.array_sets(trial, gpu))
    return f"{text}{nbytes / ours / 1e9:8.0f}{nbytes / timing.time_copy(gpu, nbytes) / 1e9:8.0f}"
