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

# Prints the extra for this machine's GPU, or nothing.
gpu_extra() {
  local cuda
  if [ -e /dev/kfd ] && { [ -d "${ROCM_HOME:-/opt/rocm}" ] || command -v hipcc >/dev/null; }; then
    echo rocm
  elif cuda=$(nvidia-smi 2>/dev/null | grep -oE 'CUDA Version: [0-9]+' | grep -oE '[0-9]+$'); then
    if [ "$cuda" -ge 13 ]; then echo cuda13; elif [ "$cuda" -eq 12 ]; then echo cuda12; fi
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

# use_environment FOLDER "EXTRA ..." [REQUIREMENT ...] installs the checkout, with these extras and
# those that the machine calls for, and activates it. It installs again only after a change.
use_environment() {
  local folder=$root/$1 extras=$2 python wanted
  shift 2
  extras=$(echo $extras $(gpu_extra) $(compiler_extra) | tr ' ' ,)
  wanted="$root [$extras] $* $(cksum <"$root/pyproject.toml")"
  if [ "$(cat "$folder/installed" 2>/dev/null)" != "$wanted" ]; then
    python=$(find_python)
    echo "Installing amd-backend${extras:+[$extras]} into $folder" >&2
    "$python" -m venv "$folder"
    "$folder/bin/python" -m pip install --quiet --no-compile --editable "$root${extras:+[$extras]}" "$@"
    echo "$wanted" >"$folder/installed"
  fi
  export VIRTUAL_ENV=$folder PATH=$folder/bin:$PATH
  if [[ $extras == *rocm* ]]; then
    export ROCM_HOME=${ROCM_HOME:-$(hipconfig --rocmpath 2>/dev/null || echo /opt/rocm)}
    export PATH=$PATH:$ROCM_HOME/bin LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$ROCM_HOME/lib
  fi
}
