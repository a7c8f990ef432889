"""test_rocm.py runs these in a process that has the stand-in runtime, and LIBRARY."""

import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import amd_backend as ab
from amd_backend.devices import gpu_device
from tests.portability.rocm.standin import Runtime
from tests.portability.rocm.user_arrays import fetch, place, step
from tests.support import normal

hip = Runtime(Path(os.environ["STANDIN_ROOT"]))
LIBRARY = os.environ["LIBRARY"]
WAITING = re.compile(r"hip(.*Synchronize|Memcpy(.toH|Hto.)?|Memset(D\d+)?|Free)")


def test_no_call_waits_for_the_gpu():
    gpu = gpu_device(0, LIBRARY)
    x = place(gpu, normal(40, 18))
    for is_cold in (True, False):
        hip.calls.clear()
        y = step(x)
        assert hip.named("hipModuleLaunchKernel")
        assert bool(hip.named("hipModuleLoadData")) == is_cold
        assert not [call for call in hip.calls if WAITING.fullmatch(call.name)]
    fetch(gpu, y)
    assert [call for call in hip.calls if WAITING.fullmatch(call.name)]


def test_an_array_on_another_gpu():
    values, first, other = normal(40, 24), gpu_device(0, LIBRARY), gpu_device(1, LIBRARY)
    x = place(other, values)
    hip.calls.clear()
    y = ab.batch_norm(x)
    work = hip.named("hipMemsetD32Async") + hip.named("hipModuleLaunchKernel")
    assert {call.gpu for call in work + hip.named("hipMalloc")} == {1}
    assert (gpu_device(None, LIBRARY), other.target.wave_size) == (first, 32)
    np.testing.assert_allclose(fetch(other, y), ab.batch_norm(values), atol=1e-5)
    with pytest.raises(ValueError, match="scale is on rocm:0, but x is on rocm:1"):
        ab.batch_norm(x, place(first, normal(24)))
    with pytest.raises(ValueError, match="out is on host"):
        ab.batch_norm(x, out=values)
    assert {"cupy", "torch"} & set(sys.modules) == {LIBRARY}
