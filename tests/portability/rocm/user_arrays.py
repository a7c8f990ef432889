"""f32 arrays as a user has them: CuPy's or PyTorch's, whichever the device goes through."""

import numpy as np

import amd_backend as ab
from amd_backend.checking.harness import harness
from amd_backend.devices.device_array import DeviceArray


def place(gpu, values):
    buffer = harness(gpu).upload(np.float32(values).ravel().view(np.uint8))
    if not isinstance(buffer, DeviceArray):
        return harness(gpu).view(buffer, 0, values.shape, np.dtype(np.float32), values.strides)
    import torch

    return buffer.owner.view(torch.float32).view(values.shape)


def fetch(gpu, array):
    """Once the current stream is done."""
    if hasattr(array, "data_ptr"):
        strides = tuple(4 * stride for stride in array.stride())
        array = DeviceArray(gpu, array, array.data_ptr(), array.shape, np.dtype("f4"), strides)
    return harness(gpu).download(array)


def step(x):
    """Several launches, and the memsets of a batch norm with no scale or shift."""
    y, saved = ab.batch_norm_forward(x)
    return ab.reorder(ab.batch_norm_backward(ab.eltwise(y, "tanh"), saved).dx, "ba")
