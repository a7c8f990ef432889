"""The benchmark's peers, and which of them are installed."""

import importlib.util

from amd_backend.devices import GpuDevice
from amd_backend.peers import Peer

PACKAGES = {
    "torch": ("torch",),
    "vendor": ("torch",),
    "compile": ("torch", "triton"),
    "liger": ("torch", "triton", "liger_kernel"),
    "cupy": ("cupy",),
}


def obstacle(name: str, gpu: GpuDevice) -> str | None:
    """Why a peer cannot run here, if it cannot."""
    for package in PACKAGES[name]:
        if importlib.util.find_spec(package) is None:
            return f"{package} is not installed"
    if "torch" in PACKAGES[name] and not importlib.import_module("torch").cuda.is_available():
        return "PyTorch sees no GPU"
    if name == "cupy" and gpu.library != "CuPy":
        return "the arrays are PyTorch's"
    return None


def load(name: str) -> Peer:
    if name == "cupy":
        from tools.benchmark.cupy_peer import CupyPeer

        return CupyPeer()
    from tools.benchmark.torch_peers import PEERS

    return PEERS[name]
