"""Compiled kernels on disk, and the compilers that make them."""

import os
import pwd
import sys
from pathlib import Path

import pytest

import amd_backend as ab
from amd_backend.cli import main
from amd_backend.devices import toolchain
from amd_backend.devices.cupy_cache import import_cupy
from amd_backend.devices.disk_cache import cached_file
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
        request.getfixturevalue("cupy_gpu")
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


def fetch(content="ours", key="key"):
    """The cache's file. It has this content only if it had to be made."""
    return cached_file(key, ".so", lambda path: path.write_text(content))


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty home, which is also the current folder, under a umask that forbids nothing."""
    for name in ("AMD_BACKEND_CACHE_DIR", "XDG_CACHE_HOME", "CUPY_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(home)
    umask = os.umask(0)
    yield home
    os.umask(umask)


@pytest.fixture(params=[None, "", "relative", f"{os.devnull}/unwritable"])
def no_home(home, request, monkeypatch):
    monkeypatch.setattr(pwd, "getpwuid", lambda uid: {}[uid])
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    monkeypatch.delenv("HOME")
    if request.param is not None:
        monkeypatch.setenv("HOME", request.param)
    return home


@pytest.fixture
def import_like_cupy(tmp_path, monkeypatch):
    """Imports a module that treats its cache as CuPy does, and returns the folder that it made."""
    (tmp_path / "cupy.py").write_text(
        "import os\n"
        "folder = os.environ.get('CUPY_CACHE_DIR', os.path.expanduser('~/.cupy/kernel_cache'))\n"
        "os.makedirs(folder, exist_ok=True)"
    )
    monkeypatch.syspath_prepend(tmp_path)

    def run():
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, "cupy", None)  # so that the real one is put back
            del sys.modules["cupy"]
            return Path(import_cupy().folder)

    return run


def open_to_others(folder):
    return [path for path in folder.rglob("*") if path.stat().st_mode & 0o022]


def test_without_a_home_the_caches_are_private(no_home, import_like_cupy):
    for folder in (fetch().parents[1], import_like_cupy()):
        assert folder.stat().st_mode & 0o777 == 0o700
    assert "CUPY_CACHE_DIR" not in os.environ
    assert not list(no_home.iterdir())


def test_info_without_a_home_has_a_remedy(no_home, capsys):
    assert main(["info"]) == 0
    output = capsys.readouterr().out
    assert "Set AMD_BACKEND_CACHE_DIR" in output
    assert "Set CUPY_CACHE_DIR" in output


def test_a_temporary_cache_outlives_children_but_not_its_process(tmp_path):
    program = """
import os, sys
from amd_backend.devices.disk_cache import cached_file
path = cached_file("key", ".so", lambda path: path.touch())
if not os.fork():
    sys.exit(not cached_file("key", ".so", lambda path: path.touch()).exists())
assert os.wait()[1] == 0 and path.exists()
"""
    unset = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "AMD_BACKEND_CACHE_DIR"), "")
    assert "Set AMD_BACKEND_CACHE_DIR" in run_python("-c", program, TMPDIR=tmp_path, **unset)
    assert not list(tmp_path.iterdir())


def test_a_chosen_cache_in_no_home_is_an_error(home, monkeypatch):
    monkeypatch.setenv("HOME", "")
    monkeypatch.setenv("AMD_BACKEND_CACHE_DIR", "~/kernels")
    with pytest.raises(ab.BackendError, match="no such home"):
        fetch()


def test_others_can_read_the_caches_but_not_write_to_them(home, import_like_cupy, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    assert fetch().parents[1] == home / ".cache/amd_backend"
    assert import_like_cupy() == home / ".cupy/kernel_cache"
    assert not open_to_others(home)
    assert all(path.stat().st_mode & 0o004 for path in home.rglob("*"))


def test_a_gpu_cache_that_anyone_can_write_to_is_not_used(home, import_like_cupy):
    (home / ".cupy/kernel_cache").mkdir(parents=True)
    assert home not in import_like_cupy().parents


@pytest.mark.parametrize("mode", [0o775, 0o757])
@pytest.mark.parametrize("part", ["file", "entry"])
def test_what_others_could_have_written_is_made_again(home, part, mode):
    path = fetch("suspect")
    (path if part == "file" else path.parent).chmod(mode)
    path.parents[1].chmod(mode)
    assert fetch().read_text() == "ours"
    assert not set(open_to_others(home)) - {path}


def test_an_entry_cannot_be_passed_off_as_another(home):
    wanted, other = fetch().parent, fetch("other", key="other").parent
    wanted.rename(home / "away")
    other.rename(wanted)
    assert fetch().read_text() == "ours"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_only_roots_files_serve_other_users(home, monkeypatch):
    os.chown(fetch("suspect"), 12345, -1)
    assert fetch("root's").read_text() == "root's"
    monkeypatch.setattr(os, "geteuid", lambda: 54321)
    assert fetch().read_text() == "root's"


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
        device.module(plan(f"{primitive} x=f32:4x64", device).program.modules[0].source)
    assert len([text for text in texts if "HOST_ENTRY" in text]) == builds
