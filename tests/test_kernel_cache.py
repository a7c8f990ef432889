"""Compiled kernels on disk, and the compilers that make them."""

import pytest

import amd_backend as ab
from amd_backend.devices import toolchain
from amd_backend.devices.host import HostDevice
from amd_backend.devices.target import TARGETS
from tests.conftest import HOST_TARGETS
from tests.support import finish, plan, run_python, start_python

PROGRAM = """
import sys, numpy, amd_backend as ab
xp = __import__(sys.argv[1])
y = ab.layer_norm(xp.asarray(numpy.float32([[1, 3]])), eps=0)
assert numpy.allclose(y.tolist(), [[-1, 1]]), y
"""


@pytest.fixture(params=["numpy", pytest.param("cupy", id="gpu")])
def start(request, tmp_path):
    if request.param == "cupy":
        request.getfixturevalue("any_gpu")
    folders = {"AMD_BACKEND_CACHE_DIR": tmp_path, "CUPY_CACHE_DIR": tmp_path}
    return lambda: start_python("-c", PROGRAM, request.param, **folders)


def files(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def test_processes_share_a_cold_cache_and_the_next_compiles_nothing(start, tmp_path):
    for process in [start() for _ in range(3)]:
        finish(process)
    before = files(tmp_path)
    assert before
    finish(start())
    assert files(tmp_path) == before


def test_damaged_files_are_built_again(start, tmp_path):
    finish(start())
    for damage in (
        lambda data: data[: len(data) // 2],
        lambda data: data[:200] + bytes(len(data) - 200),
    ):
        for path in files(tmp_path):
            path.write_bytes(damage(path.read_bytes()))
        finish(start())


def test_an_unwritable_cache_has_a_remedy(tmp_path):
    (tmp_path / "file").touch()
    output = run_python("-c", PROGRAM, "numpy", status=1, AMD_BACKEND_CACHE_DIR=tmp_path / "file")
    assert "BackendError: cannot write to the kernel cache" in output
    assert "Set AMD_BACKEND_CACHE_DIR" in output


def test_a_missing_compiler_has_a_remedy():
    output = run_python("-c", PROGRAM, "numpy", status=1, CXX="no-such-compiler")
    assert "BackendError: the host device has no usable C++ compiler" in output
    assert '"compiler" extra' in output


def test_a_compiler_error_carries_the_log():
    with pytest.raises(ab.BackendError, match="undeclared_name"):
        toolchain.find_compiler().build("int f() { return undeclared_name; }")


@pytest.mark.parametrize(("primitive", "builds"), [("reorder", 1), ("layer_norm_forward", 2)])
def test_wave_sizes_share_a_build_unless_it_depends_on_them(primitive, builds, monkeypatch):
    texts, build = set(), toolchain.Compiler.build
    monkeypatch.setattr(toolchain.Compiler, "build", lambda *a: texts.add(a[1]) or build(*a))
    for architecture in HOST_TARGETS.values():
        device = HostDevice(TARGETS[architecture])
        device.module(plan(f"{primitive} x=f32:4x64", device)._aligned.source)
    assert len([text for text in texts if "HOST_ENTRY" in text]) == builds
