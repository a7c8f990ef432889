"""Lays out ROCm as its users have it: a ROCm root for CuPy, or inside PyTorch's wheel."""

import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from amd_backend.devices.toolchain import find_compiler
from tests.portability.rocm import standin, stubs, topology
from tests.portability.rocm.stubs import RUNTIME
from tests.support import ROOT
from tools.offline.toolchains import HOME

DEBIAN = HOME / "hip-7/usr/lib/x86_64-linux-gnu"
CUPY = HOME / "cupy-rocm"
_COMPILER = "libhiprtc.so.7"
# CuPy asks hipcc for its include folders, even when it compiles with hipRTC.
_HIPCC = """#!/bin/sh
printf '#include <...> search starts here:\\n /nowhere\\nEnd of search list.\\n' >&2
"""
_MODEL_SETTINGS = {
    # With interrupts, ROCr can raise its queues' event after freeing it, as the process exits.
    # Over a model, libhsakmt aborts on that.
    "HSA_ENABLE_INTERRUPT": 0,
    "HSA_ENABLE_SDMA": 0,  # the model has no copy engines, images or pinned memory
    "HSA_DISABLE_IMAGE": 1,
    "GPU_FORCE_BLIT_COPY_SIZE": 1000000,
    "GPU_PINNED_MIN_XFER_SIZE": 100000,
}


def _script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def _build(name, folder):
    source, library = Path(__file__).with_name(f"{name}.cpp"), folder / f"{name}.so"
    options = "-std=c++17", "-O1", "-shared", "-fPIC"
    subprocess.run([*find_compiler().command, *options, source, "-o", library], check=True)
    return library


def real_root(folder):
    """AMD's runtime and compiler. The maths libraries that CuPy links to do nothing."""
    _script(folder / "bin/hipcc", _HIPCC)
    (lib := folder / "lib").mkdir()
    for name in (RUNTIME, _COMPILER):
        (lib / name).symlink_to(DEBIAN / name)
    (lib / "libamdhip64.so").symlink_to(RUNTIME)  # hipRTC opens this to find the architecture
    libraries, versions = stubs.needs(CUPY)
    real = stubs.defined_in(lib / RUNTIME, lib / _COMPILER)
    stubs.link_jumps(lib / "libmaths.so", {f: v for f, v in versions.items() if f not in real})
    for name in libraries - {RUNTIME, _COMPILER}:
        stubs.link(lib / name, "libmaths.so")
    return folder


def standin_root(folder):
    """The runtime has all the functions. The other libraries lead the loader to it."""
    _script(folder / "bin/hipcc", _HIPCC)
    (lib := folder / "lib").mkdir()
    libraries, versions = stubs.needs(CUPY)
    versions = dict.fromkeys(standin.FUNCTIONS) | versions  # some are looked up, not linked
    (folder / "functions").write_text("\n".join(versions))
    stubs.link_jumps(lib / RUNTIME, versions)
    for name in libraries - {RUNTIME} | {_COMPILER}:
        stubs.link(lib / name, RUNTIME)
    return folder


def torch_wheel(folder, root, own_copy=True):
    """The installed CPU build, with a root's runtime and compiler in torch/lib.

    As in the wheels for ROCm, their file names have no version, and `import torch` loads them.
    """
    installed, package = Path(importlib.util.find_spec("torch").origin).parent, folder / "torch"
    replaced = {"__init__.py", "__pycache__", "version.py", "lib", "libtorch_global_deps.so"}
    (lib := package / "lib").mkdir(parents=True)
    for path in (*installed.iterdir(), *(installed / "lib").iterdir()):
        if path.name not in replaced:
            (package / path.relative_to(installed)).symlink_to(path)
    for name, addition in (
        ("__init__.py", "import tests.portability.rocm.posing_torch"),
        ("version.py", "hip = '7.2.0'"),
    ):
        (package / name).write_text(f"{(installed / name).read_text()}\n{addition}\n")

    carried = {"libamdhip64.so": RUNTIME, "libhiprtc.so": _COMPILER}
    for name in carried:  # for the linker, which records these as the names to load
        stubs.link_jumps(lib / name, {})
    stubs.link(lib / "libtorch_global_deps.so", *carried, "-Wl,-rpath,$ORIGIN,--disable-new-dtags")
    for name, source in carried.items():
        (lib / name).unlink()
        (shutil.copy if own_copy else os.symlink)(root / "lib" / source, lib / name)
    return folder


class ModelMachine:
    """A Python on Debian's newest C library, which the runtime needs, and with a model GPU."""

    def __init__(self, folder):
        self.folder = folder
        for architecture in topology.CHIPS:
            topology.write(folder / architecture, architecture)
        (system := folder / "system").mkdir()
        for path in DEBIAN.glob("*.so*"):
            if not path.name.startswith((RUNTIME, _COMPILER)):
                (system / path.name).symlink_to(path)
        self._model, naps = _build("model_gpu", folder), _build("naps", folder)

        base = Path(sys._base_executable).resolve()
        libraries = f"{system}:{sysconfig.get_config_var('LIBDIR')}:/usr/lib/x86_64-linux-gnu"
        _script(
            folder / "bin/python",
            f'#!/bin/sh\nexec {shlex.quote(str(DEBIAN))}/ld-linux-x86-64.so.2 --argv0 "$0" '
            f"--preload {shlex.quote(str(naps))} "
            f'--library-path "${{LOADER_PATH:+$LOADER_PATH:}}"{shlex.quote(libraries)} '
            f'{shlex.quote(str(base))} "$@"\n',
        )
        (folder / "pyvenv.cfg").write_text(f"home = {base.parent}\n")
        packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
        packages.mkdir(parents=True)
        lines = ROOT, sysconfig.get_path("purelib"), "import tests.portability.rocm.host_builds"
        (packages / "model.pth").write_text("\n".join(map(str, lines)))

    def run(self, *arguments, gpu="gfx942", status=0, **variables):
        """The output of its Python. No variable of ROCm's is inherited."""
        inherited = {
            k: v for k, v in os.environ.items() if not k.startswith(("ROCM", "HIP", "LD_"))
        }
        model = {"HSA_MODEL_LIB": self._model, "HSA_MODEL_TOPOLOGY": self.folder / gpu}
        settings = inherited | _MODEL_SETTINGS | model | variables
        result = subprocess.run(
            [self.folder / "bin/python", *arguments],
            env={name: str(value) for name, value in settings.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=1500,
        )
        assert result.returncode == status, result.stdout
        return result.stdout


def cupy_settings(root, hip_python="7.2", loader_variable="LOADER_PATH"):
    return {
        "PYTHONPATH": f"{CUPY}:{HOME}/hip-python-{hip_python}",
        "PATH": f"{root}/bin:{os.environ['PATH']}",
        "ROCM_HOME": root,
        loader_variable: root / "lib",
        "CUPY_CACHE_DIR": root / "cache",
        "CUPY_ACCELERATORS": "",
    }
