"""Tests of the rocm device. test_rocm.py runs them in a process that has the stand-in for ROCm."""

import importlib.metadata
import os
import re
from pathlib import Path

import numpy as np
import pytest

import amd_backend as ab
from amd_backend.checking.records import PRIMITIVES
from amd_backend.checking.trial import check, plan
from amd_backend.cli import main
from amd_backend.devices import gpu_device
from amd_backend.devices.source import COMPILER_OPTIONS
from tests.portability.standin.runtime import Runtime
from tests.support import get, normal, put

hip = Runtime(Path(os.environ["ROCM_HOME"]))
cupy = importlib.import_module("cupy")

ONE, ZERO = 0x3F800000, 0
SYNCHRONIZING = re.compile(r"hip(.*Synchronize|Memcpy(.toH|Hto.)?|Memset(D\d+)?|Free|Malloc)")


@pytest.fixture
def rocm():
    return gpu_device(0)


def step(x):
    y, saved = ab.batch_norm_forward(x, activation="relu")
    y, saved = ab.layer_norm_forward(ab.batch_norm_backward(y, saved).dx)
    return ab.reorder(ab.layer_norm_backward(x, saved).dx, "ba", dtype="f16")


def test_the_real_wheels_are_in_use(rocm):
    version = importlib.metadata.version("hip-python")
    assert version.startswith(os.environ["EXPECTED_HIP_PYTHON"])
    assert cupy.cuda.runtime.is_hip
    assert (rocm.name, str(rocm.target)) == ("rocm:0", "gfx942, wave 64, 8 compute units")


@pytest.mark.parametrize("record", PRIMITIVES.values(), ids=PRIMITIVES)
def test_every_variant_end_to_end(rocm, record):
    for problem in {plan(p, rocm)._choice.variant: p for p in record.samples}.values():
        assert check(problem, rocm).share <= 1


def test_hiprtc_gets_the_options_that_the_offline_checks_use(rocm):
    ab.reorder(put(rocm, normal(77, 3)), "ba", dtype="f64")
    options = [option for option in hip.options if not option.startswith("-I")]
    assert options == [*COMPILER_OPTIONS["rocm"], "-fcuda-flush-denormals-to-zero"]


def test_memset_gets_the_bits_count_and_stream(rocm):
    x, y = put(rocm, normal(9, 5)), put(rocm, normal(9, 5))
    executor = ab.BatchNormForward(ab.Layout.of(x), training=False, device="rocm")
    scratch, stream = rocm.buffer(executor.scratch_size), cupy.cuda.Stream(non_blocking=True)
    hip.calls.clear()
    executor.execute(x, y=y, scratch=scratch, stream=stream)
    assert [call.arguments for call in hip.named("hipMemsetD32Async")] == [
        {"to": scratch.data.ptr, "bits": ONE, "words": 5, "stream": stream.ptr},
        {"to": scratch.data.ptr + 32, "bits": ZERO, "words": 5, "stream": stream.ptr},
    ]
    assert {call.arguments["stream"] for call in hip.named("hipModuleLaunchKernel")} == {stream.ptr}
    stream.synchronize()


def test_a_fill_with_the_sign_bit_set(rocm):
    buffer = rocm.buffer(8)
    rocm._fill(buffer.data.ptr, 0xBF800000, 2, 0)
    assert get(rocm, buffer).view(np.float32).tolist() == [-1, -1]


def test_a_given_scale_and_shift_need_no_memset(rocm):
    x, ones = put(rocm, normal(9, 5)), put(rocm, np.ones(5, np.float32))
    hip.calls.clear()
    ab.batch_norm(x, ones, ones)
    assert hip.named("hipModuleLaunchKernel")
    assert not hip.named("hipMemsetD32Async")


def test_warm_calls_go_to_the_current_stream_and_never_synchronize(rocm):
    x = put(rocm, normal(4000, 24))
    wanted = get(rocm, step(x))
    with cupy.cuda.Stream(non_blocking=True) as stream:
        step(x)  # each stream has an arena of its own in the pool
        stream.synchronize()
        hip.calls.clear()
        result = step(x)
        queued = hip.named("hipMemsetD32Async") + hip.named("hipModuleLaunchKernel")
        assert {call.arguments["stream"] for call in queued} == {stream.ptr}
        assert hip.pending(stream.ptr) == len(queued) > 10
        assert not [call for call in hip.calls if SYNCHRONIZING.fullmatch(call.name)]
        assert np.array_equal(get(rocm, result), wanted)
    assert [call for call in hip.calls if SYNCHRONIZING.fullmatch(call.name)]  # get() does


def test_cold_calls_do_not_synchronize_either(rocm):
    x = put(rocm, normal(40, 18, dtype=np.float64))
    hip.calls.clear()
    step(x)
    assert hip.named("hipModuleLoadData")
    assert {c.name for c in hip.calls if SYNCHRONIZING.fullmatch(c.name)} <= {"hipMalloc"}


def test_an_array_on_another_gpu(rocm):
    values, other = normal(40, 24), gpu_device(1)
    with cupy.cuda.Device(1):
        x = put(other, values)
    hip.calls.clear()
    y = ab.batch_norm(x)
    work = hip.named("hipMemsetD32Async") + hip.named("hipModuleLaunchKernel")
    assert {call.gpu for call in work + hip.named("hipMalloc")} == {1}
    assert (y.device.id, cupy.cuda.Device().id, other.target.wave_size) == (1, 0, 32)
    np.testing.assert_allclose(get(other, y), ab.batch_norm(values), atol=1e-5)
    with pytest.raises(ValueError, match="scale is on rocm:0, but x is on rocm:1"):
        ab.batch_norm(x, put(rocm, normal(24)))
    with pytest.raises(ValueError, match="out is on host"):
        ab.batch_norm(x, out=values)


@pytest.mark.parametrize(
    ("function", "message", "width"),
    [
        ("hipMemsetD32Async", "hipMemsetD32Async failed on rocm:0", 8),
        ("hipModuleLaunchKernel", "a launch on rocm:0 failed", 8),
        ("hiprtcCompileProgram", r"(?s)cannot compile .* for gfx942.*ROCM_HOME.*stand-in error", 7),
    ],
)
def test_failures_are_backend_errors(rocm, monkeypatch, function, message, width):
    x = put(rocm, normal(3, width, dtype=np.float16))
    monkeypatch.setattr(hip, "refuse", {function})
    with pytest.raises(ab.BackendError, match=message):
        ab.batch_norm(x)


def test_info(capsys):
    assert main(["info"]) == 0
    assert "rocm:1 (stand-in, not a GPU: gfx1100, wave 32" in capsys.readouterr().out
