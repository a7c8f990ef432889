"""The variant that calls the vendor's BLAS: on a GPU, and on a stand-in for hipBLAS."""

import contextlib
import copy
import ctypes
import dataclasses
import re
from pathlib import Path

import numpy as np
import pytest

import amd_backend as ab
from amd_backend.checking.problem import Problem
from amd_backend.checking.trial import Trial
from amd_backend.core.tuning import tuned
from amd_backend.devices import blas
from amd_backend.devices.host import HostDevice
from amd_backend.devices.target import TARGETS
from amd_backend.devices.toolchain import find_compiler
from tests.portability.support import require_toolchain
from tests.support import normal, plan, put, require, run_python
from tools.offline.toolchains import HOME

STAND_IN = Path(__file__).with_name("blas.cpp").read_text()
ANY_SIZE = {"min_vendor_work": 1, "min_vendor_line_bytes": 0}
LARGE = "x=bf16:4096x4096 weights=bf16:4096x4096"
each_problem = pytest.mark.parametrize(
    "arguments",
    [
        "x=f16:20x24 weights=f16:24x18",
        "x=f16:20x24:ba+1 weights=f16:24x18:1,31+1 out=f32:20x18:25,1+1",
        "x=f64:3x20x24 weights=f64:3x24x18:acb out=f64:3x20x18:acb",
        "x=f32:2x3x20x24 weights=f32:24x18",
        "x=f32:20x24:1,29 weights=f32:24x18 out=f32:20x18:-18,1",
        "x=bf16:3x20x24 weights=bf16:3x24x18 bias=f32:18 out=bf16:3x20x18 post_ops=relu/sum(2)",
        "x=bf16:20x24 weights=bf16:24x18:ba",
        "x=f32:20x1 weights=f32:1x18",
    ],
)


def with_stand_in(version=7, architecture="gfx942", **settings):
    file = str(find_compiler().build(f"#define VERSION {version}\n{STAND_IN}"))
    ctypes.CDLL(file)
    found = blas.Hipblas.find([file], lambda stream: contextlib.nullcontext(0))
    target = dataclasses.replace(TARGETS[architecture], find_blas=lambda: found)
    return HostDevice(tuned(target, **settings))


def verify(arguments, device):
    trial = Trial(Problem.parse(f"matmul {arguments}"), device)
    assert trial.executor.plan.variant == "vendor_blas"
    trial.verify()
    trial.verify_guards()


@each_problem
@pytest.mark.parametrize("version", [6, 7])
def test_on_a_stand_in(arguments, version):
    verify(arguments, with_stand_in(version, **ANY_SIZE))


@each_problem
def test_on_the_real_one(gpu, arguments):
    eager = copy.copy(gpu)
    eager.target = tuned(gpu.target, **ANY_SIZE)
    verify(arguments, eager)


def test_it_shows_in_explain_and_serves_tensors(gpu):
    torch = require("torch")
    x, weights = torch.randn(2, 768, 768, dtype=torch.float64, device="cuda")
    assert re.search("library +(cu|hip)BLAS", ab.explain(ab.matmul, x, weights))
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        stream.wait_stream(torch.cuda.default_stream())
        torch.testing.assert_close(ab.matmul(x, weights), x @ weights)


def test_on_gfx90a_it_is_not_given_f16():
    device = with_stand_in(architecture="gfx90a")
    assert plan(f"matmul {LARGE}", device).plan.variant == "vendor_blas"
    assert plan(f"matmul {LARGE.replace('bf16', 'f16')}", device).plan.variant == "large_tiles"


def test_a_failure_names_the_remedy():
    with pytest.raises(ab.BackendError, match=r"status 3.*AMD_BACKEND_VENDOR_BLAS=0"):
        verify("x=bf16:20x13 weights=bf16:13x18", with_stand_in(**ANY_SIZE))  # which it refuses


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("x=bf16:99x99 weights=bf16:99x99", "too small"),
        (f"{LARGE} weights_scale=2", "quantized"),
        ("x=f16:4096x4096 weights=bf16:4096x4096", "two types"),
        ("x=f32:4096x4096:8192,2 weights=f32:4096x4096", "stride of 1"),
        (f"x=f32:{2**31}x64 weights=f32:64x64", "under 2**31"),
        ("x=bf16:4096x256 weights=bf16:256x4096 bias=f32:4096", "further pass"),
        ("x=bf16:14336x4096 weights=bf16:4096x4096 bias=f32:4096", "scratch"),
    ],
)
def test_why_it_declines(arguments, reason):
    assert reason in plan(f"matmul {arguments}", with_stand_in()).plan.declined["vendor_blas"]


def test_it_needs_a_blas_that_knows_the_gpu(host):
    x = put(host, normal(512, 512))
    assert "vendor_blas: the host has no vendor's BLAS" in ab.explain(ab.matmul, x, x)
    declined = plan(f"matmul {LARGE}", with_stand_in(architecture="gfx1151")).plan.declined
    assert "only for" in declined["vendor_blas"]
    assert blas.Hipblas.find([np._core._multiarray_umath.__file__], None) is None


def test_the_setting(monkeypatch):
    executor = plan(f"matmul {LARGE} bias=f32:4096", device := with_stand_in())
    assert (executor.plan.variant, executor.scratch_size >> 20) == ("vendor_blas", 96)
    monkeypatch.setenv("AMD_BACKEND_VENDOR_BLAS", "0")
    assert plan(f"matmul {LARGE}", device).plan.declined["vendor_blas"].endswith("BLAS is 0")
    monkeypatch.setenv("AMD_BACKEND_VENDOR_BLAS", "off")
    with pytest.raises(ValueError, match="must be 0 or 1"):
        plan(f"matmul {LARGE}", device)


@pytest.mark.portability
@pytest.mark.parametrize(("part", "suffix"), [("hip-python-6.3", "_v2"), ("hip-python-7.2", "")])
def test_the_call_is_as_hipblas_declares_it(part, suffix):
    """hip-python's declarations are generated from the headers."""
    require_toolchain(part)
    text = (HOME / part / "hip/chipblas.pxd").read_text()
    program = """
from hip import hip, hipblas
for module in (hip, hipblas):
    for kind in vars(module).values():
        for name, member in getattr(kind, "__members__", {}).items():
            print(name, int(member))
"""
    values = dict(
        map(str.split, run_python("-c", program, PYTHONPATH=str(HOME / part)).splitlines())
    )

    def kinds(parameters):
        words = (each.rpartition(" ")[0].strip() for each in parameters.split(","))
        return ["pointer" if "*" in word else "long" if word == "long" else "int" for word in words]

    def value(name):
        return int(values[name])

    declared = re.search(rf"^cdef \w+ hipblasGemmStridedBatchedEx{suffix}\((.*)\)", text, re.M)[1]
    stand_in = re.search(r"BatchedEx\((Handle.*?)\)", STAND_IN, re.S)[1]
    assert kinds(declared) == kinds(stand_in)
    assert (declared.count("hipDataType"), declared.count("hipblasComputeType_t")) == (3, 1)
    assert ("hipblasGemmStridedBatchedEx_v2(" in text) == bool(suffix)
    hip = blas.Hipblas
    assert hip.operations == (value("HIPBLAS_OP_N"), value("HIPBLAS_OP_T"))
    assert hip.compute_types == {f"f{n}": value(f"HIPBLAS_COMPUTE_{n}F") for n in (32, 64)}
    assert hip.default_algorithm == value("HIPBLAS_GEMM_DEFAULT")
    assert value("HIPBLAS_ATOMICS_NOT_ALLOWED") == 0
    names = {"f32": "32F", "f64": "64F", "f16": "16F", "bf16": "16BF"}
    assert {ours: value(f"HIP_R_{name}") for ours, name in names.items()} == blas.TYPES
