"""Helpers that many tests share."""

import functools
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from amd_backend import Layout
from amd_backend.checking import trial
from amd_backend.checking.memory import Guarded, download
from amd_backend.checking.problem import ArraySpec, Problem

ROOT = Path(__file__).resolve().parents[1]
BF16 = ml_dtypes.bfloat16
FLOATS = ("f64", "f32", "f16", "bf16")


def check(line, device, **values):
    """Checks a problem against float64, with these values for some of its inputs."""
    return trial.check(Problem.parse(line), device, values=values)


def plan(line, device):
    return trial.plan(Problem.parse(line), device)


def put(device, values, dtype=None, offset=0):
    """A NumPy array's values on the device, with its strides and with NaN all round."""
    values = np.asarray(values, dtype)
    four_bit = values.dtype.name.endswith("int4")
    layout = Layout(values.shape, values.dtype) if four_bit else Layout.of(values)
    return Guarded(device, ArraySpec(layout, offset), values).array


def get(device, array):
    return download(device, array)


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def assert_is_the_gradient(dx, forward, x, dy):
    """By central differences of forward(x), in f64, along a few random directions."""
    for seed in (7, 8, 9):
        way = normal(*x.shape, dtype=np.float64, seed=seed)
        change = (forward(x + 1e-6 * way) - forward(x - 1e-6 * way)) / 2e-6
        np.testing.assert_allclose((dx * way).sum(), (dy * change).sum(), rtol=1e-6, atol=1e-8)


def missing(what):
    """Skips the test, except in CI, which must have everything."""
    if os.environ.get("CI"):
        pytest.fail(f"CI needs {what}")
    pytest.skip(f"needs {what}")


@functools.cache
def _make_torchvision_importable():
    """Beside a PyTorch for the CPU, PyPI's build loads no operators, and must be told of these."""
    try:
        importlib.import_module("torchvision")
    except RuntimeError:
        for name in ("nms", "qnms"):
            schema = "(Tensor boxes, Tensor scores, float threshold) -> Tensor"
            sys.modules["torch"].library.define(f"torchvision::{name}", schema)


def require(module):
    if importlib.util.find_spec(package := module.partition(".")[0]) is None:
        missing(module)
    uses_torchvision = package in ("diffusers", "timm", "torchvision", "transformers")
    if uses_torchvision and importlib.util.find_spec("torchvision"):
        _make_torchvision_importable()
    return importlib.import_module(module)


def start_python(*arguments, **environment):
    """A new interpreter that imports this checkout."""
    path = os.pathsep.join(filter(None, [str(ROOT), environment.pop("PYTHONPATH", None)]))
    variables = {**os.environ, "PYTHONPATH": path, **{k: str(v) for k, v in environment.items()}}
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process, status=0):
    """The output of a process, which must end with this status."""
    output, _ = process.communicate(timeout=900)
    assert process.returncode == status, output
    return output


def run_python(*arguments, status=0, **environment):
    return finish(start_python(*arguments, **environment), status)
