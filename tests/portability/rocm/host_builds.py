"""Importing this gives the model GPU a host build of each module that a GPU device loads.

An empty kernel, named for the source, tells the model which module it is asked to run. The host
device shares those builds and their state, so it must not run while the model GPU has work.
"""

import ctypes
import hashlib
import os
from dataclasses import replace

from amd_backend.devices import gpu, host
from amd_backend.devices.source import kernel_names

model = ctypes.CDLL(os.environ["HSA_MODEL_LIB"])
_load = gpu.GpuDevice._load


def _load_with_host_build(device, source):
    marker = f"host_build_{hashlib.sha256(source.text.encode()).hexdigest()[:16]}"
    build, scheduler = host.HostDevice(device.target).module(source), host._runtime(())
    for name in kernel_names(source.text):
        entry, wave_size = build[f"enter_{name}"], device.target.wave_size
        label = f"{marker}/{name}".encode()
        model.add_host_build(label, entry, wave_size, scheduler.launch, scheduler.resume)
    checks = f'{source.checks}\nextern "C" __global__ void {marker}() {{}}'
    return _load(device, replace(source, checks=checks))


gpu.GpuDevice._load = _load_with_host_build
