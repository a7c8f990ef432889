"""Harness: what checks and timings do on a device. Primitives need none of it."""

from amd_backend.checking.harness.host import Harness
from amd_backend.devices import Device, GpuDevice


def harness(device: Device) -> Harness:
    if not isinstance(device, GpuDevice):
        return Harness(device)
    if device.library == "CuPy":
        from amd_backend.checking.harness.cupy_gpu import CupyHarness

        return CupyHarness(device)
    from amd_backend.checking.harness.torch_gpu import TorchHarness

    return TorchHarness(device)
