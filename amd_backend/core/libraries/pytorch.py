"""PyTorch. This is imported only once one of its tensors has been seen."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.autograd import forward_ad

from amd_backend.core.dtypes import as_dtype
from amd_backend.core.libraries.library import Array, Description, Library, Storage
from amd_backend.devices import Device, gpu_device, host_device
from amd_backend.devices.device import Allocator


class PyTorch(Library):
    def describe(self, array: Array, argument: str) -> tuple[Description, int]:
        if oddity := _oddity(array):
            raise TypeError(
                f"{argument} is a {oddity} tensor; it must be an ordinary one, on a GPU or the CPU"
            )
        dtype = as_dtype(array.dtype, argument).numpy
        device = gpu_device(array.device.index) if array.is_cuda else host_device()
        strides = tuple(stride * dtype.itemsize for stride in array.stride())
        return (device, tuple(array.shape), strides, dtype), array.data_ptr()

    def extend_key(self, array: Array, key: list[Any]) -> Any:
        if array.layout is not torch.strided or array.is_nested:
            key.append(self)  # which is never cached, since `describe` refuses the tensor
            return 0
        key += type(array), array.device, array.shape, array.stride(), array.dtype
        key += array.is_cpu and host_device(), array.is_neg() or array.is_conj(), _tracked(array)
        return array.data_ptr() if _is_plain(array) else 0

    def check_usable(self, array: Array, argument: str) -> None:
        if _tracked(array):
            raise ValueError(
                f"{argument} needs a gradient, which this function would lose; use "
                "amd_backend.torch, or else detach it or call under torch.no_grad()"
            )

    def claim(self, array: Array, argument: str) -> None:
        torch.autograd.graph.increment_version(array)  # so that autograd notices the change

    def allocator(self, device: Device, storage: Storage, nbytes: int) -> Allocator:
        shape, dtype, strides = storage
        steps = tuple(stride // dtype.itemsize for stride in strides)
        place = torch.device("cpu" if device.kind == "host" else f"cuda:{device.index}")
        kind = getattr(torch, dtype.name)

        def allocate() -> tuple[Any, int]:
            tensor = torch.empty_strided(shape, steps, dtype=kind, device=place)
            return tensor, tensor.data_ptr()

        return allocate

    def current_stream(self, device: Device) -> Callable[[], int] | None:
        # Under this name on ROCm too. The public torch.cuda.current_stream takes 5 us longer.
        on_gpu = device.kind != "host"
        return partial(torch._C._cuda_getCurrentRawStream, device.index) if on_gpu else None


def _is_plain(tensor: Any) -> bool:
    """Subclasses that dispatch for themselves, such as DTensor, have no memory of their own."""
    return type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__


def _oddity(tensor: Any) -> str | None:
    oddities = {
        type(tensor).__name__: not _is_plain(tensor),
        tensor.device.type: not (tensor.is_cuda or tensor.is_cpu),
        "nested": tensor.is_nested,
        str(tensor.layout).removeprefix("torch."): tensor.layout is not torch.strided,
        "quantized": tensor.is_quantized,
        "lazily negated or conjugated": tensor.is_neg() or tensor.is_conj(),
    }
    return next((name for name, found in oddities.items() if found), None)


def _tracked(tensor: Any) -> bool:
    """Whether autograd would follow it through an operation, in either direction."""
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    return forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None
