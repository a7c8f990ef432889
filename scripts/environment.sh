# Sourced by scripts/demo and scripts/test: makes a virtual environment that fits this machine.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

find_python() {
  local candidate
  for candidate in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11 python}; do
    if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      echo "$candidate"
      return
    fi
  done
  echo "amd-backend needs Python 3.11 or later: install it, or name it in PYTHON." >&2
  return 1
}

# Prints the folder of an installed PyTorch that is built for ROCm or sees a GPU, or nothing.
# One for ROCm counts even if it is broken, so that the library says why.
gpu_torch_folder() {
  "$(find_python)" - 2>/dev/null <<'END' || true
import importlib.util, pathlib, runpy
package = pathlib.Path(importlib.util.find_spec("torch").origin).parent
if runpy.run_path(str(package / "version.py")).get("hip") or __import__("torch").cuda.is_available():
    print(package.parent)
END
}

rocm_root() { echo "${ROCM_HOME:-${ROCM_PATH:-$(hipconfig --rocmpath 2>/dev/null || echo /opt/rocm)}}"; }

# cupy_extra DEVICES prints the extra that brings CuPy for the GPU in that folder, or nothing.
# WSL has no kfd, and its dxg stands for any vendor's GPU.
cupy_extra() {
  local cuda rocm=
  if [ -e "$1/kfd" ] || { [ -e "$1/dxg" ] && [ -d "$(rocm_root)" ]; }; then rocm=$(rocm_root); fi
  if [ -n "$rocm" ] && [ -e "$rocm/lib/libamdhip64.so.7" ]; then
    echo rocm
  elif cuda=$(nvidia-smi 2>/dev/null | grep -oE 'CUDA Version: [0-9]+' | grep -oE '[0-9]+$'); then
    if [ "$cuda" -ge 13 ]; then echo cuda13; elif [ "$cuda" -eq 12 ]; then echo cuda12; fi
  elif [ -n "$rocm" ]; then
    echo "CuPy needs ROCm 7, which is not in $rocm. To use the GPU with another ROCm, or with" \
      "none, first install PyTorch's ROCm build: see pytorch.org." >&2
  fi
}

# Prints the extra that brings a C++ compiler, unless one here can build the kernels.
compiler_extra() {
  local compiler
  for compiler in "${CXX:-}" c++ g++ clang++; do
    [ -n "$compiler" ] || continue
    if echo '_Float16 x;' | $compiler -std=c++17 -fsyntax-only -x c++ - 2>/dev/null; then return; fi
  done
  echo compiler
}

# Sets gpu_torch and gpu_extra. An installed PyTorch is all that the GPU needs. Else CuPy is wanted.
find_gpu() {
  gpu_torch=$(gpu_torch_folder)
  gpu_extra=$([ -n "$gpu_torch" ] || cupy_extra /dev)
}

# use_environment FOLDER "EXTRA ..." [REQUIREMENT ...] installs the checkout, with these extras and
# those that the machine calls for, and activates it. It installs again only after a change.
# Call find_gpu first.
use_environment() {
  local folder=$root/$1 extras=$2 python wanted packages
  shift 2
  extras=$(echo $extras $gpu_extra $(compiler_extra) | tr ' ' ,)
  wanted="$root [$extras] $* $gpu_torch $(cksum <"$root/pyproject.toml")"
  if [ "$(cat "$folder/installed" 2>/dev/null)" != "$wanted" ]; then
    python=$(find_python)
    echo "Installing amd-backend${extras:+[$extras]} into $folder" >&2
    "$python" -m venv "$folder"
    # PyTorch's folder comes after the environment's own, and pip changes nothing in it.
    packages=$("$folder/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
    if [ "$gpu_torch" != "$packages" ]; then
      if [ -n "$gpu_torch" ] && [ -d "$packages/torch" ]; then  # an earlier run's would hide it
        "$folder/bin/python" -m pip uninstall --quiet --yes torch
      fi
      echo "$gpu_torch" >"$packages/gpu_torch.pth"
    fi
    "$folder/bin/python" -m pip install --quiet --no-compile --editable "$root${extras:+[$extras]}" "$@"
    echo "$wanted" >"$folder/installed"
  fi
  export VIRTUAL_ENV=$folder PATH=$folder/bin:$PATH
  if [ "$gpu_extra" = rocm ]; then
    ROCM_HOME=$(rocm_root)
    export ROCM_HOME PATH=$PATH:$ROCM_HOME/bin
    export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$ROCM_HOME/lib
  fi
}
