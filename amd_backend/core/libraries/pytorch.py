"""PyTorch. This is imported only once one of its tensors has been seen."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack
from torch._C import _is_torch_function_mode_enabled as _has_function_mode
from torch.autograd import forward_ad

from amd_backend.core.dtypes import as_dtype
from amd_backend.core.libraries.library import UNCACHEABLE, Array, Description, Library, Storage
from amd_backend.devices import Device, gpu_device, host_device
from amd_backend.devices.device import Allocator

_Mode = torch._C._TorchDispatchModeKey


class PyTorch(Library):
    has_versions = True

    def describe(self, array: Array, argument: str) -> tuple[Description, int]:
        _check_ordinary(array, argument)
        dtype = as_dtype(array.dtype, argument).numpy
        device = gpu_device(array.get_device(), "torch") if array.is_cuda else host_device()
        strides = tuple([stride * dtype.itemsize for stride in array.stride()])
        # This also gives a copy-on-write tensor memory of its own.
        return (device, tuple(array.shape), strides, dtype), array.data_ptr()

    def extend_key(self, array: Array, key: list[Any]) -> Any:
        """Only tells good tensors from the rest. Planning finds out what is wrong with those.

        It runs for each tensor of each call, so the usual answers need no call of a helper.
        """
        try:
            watched = _len_torch_dispatch_stack() or _is_tracing() or _has_function_mode()
            if (type(array) is Tensor or _is_plain(array)) and not (watched and _tracer()):
                shape, strides, dtype = array.shape, array.stride(), array.dtype
                address, size = array.data_ptr(), dtype.itemsize
                start, reach = array.storage_offset() * size, span(shape, strides) * size
                # With no memory at all, the address is 0 or the offset from 0.
                backed = address > start and start + reach <= array.untyped_storage().nbytes()
                lazy = array.is_neg() or (dtype.is_complex and array.is_conj())
                may_be_tracked = array.requires_grad or forward_ad._current_level >= 0
                if (backed or not reach) and not (lazy or (may_be_tracked and _tracked(array))):
                    if array.is_cuda:
                        key += array.get_device(), shape, strides, dtype
                    else:
                        key += host_device() if array.is_cpu else UNCACHEABLE, shape, strides, dtype
                    return address
        except RuntimeError:  # it has no storage, shape or strides
            pass
        key.append(UNCACHEABLE)
        return 0

    def materialize(self, array: Array, argument: str) -> Array:
        check_readable(array, argument)
        return array.clone() if laziness(array) else array

    def check_usable(self, array: Array, argument: str) -> None:
        if kind := laziness(array):
            raise TypeError(
                f"{argument} is a {kind} tensor, whose memory does not hold its values; it "
                "cannot be written or given to an executor, so use its clone()"
            )
        check_storage(array, argument)
        if _tracked(array):
            raise ValueError(
                f"{argument} needs a gradient, which this function would lose; use "
                "amd_backend.torch, or else detach it or call under torch.no_grad()"
            )

    def version(self, array: Array) -> int | None:
        try:
            version: int = array._version
        except RuntimeError:  # an inference tensor has no counter
            return None
        return version

    def count_write(self, array: Array) -> None:
        torch._C._increment_version((array,))

    def allocator(self, device: Device, storage: Storage, nbytes: int) -> Allocator:
        shape, dtype, strides = storage
        steps = tuple(stride // dtype.itemsize for stride in strides)
        place = torch.device("cpu" if device.kind == "host" else f"cuda:{device.index}")
        kind = getattr(torch, dtype.name)

        def allocate() -> tuple[Any, int]:
            tensor = torch.empty_strided(shape, steps, dtype=kind, device=place)
            address = address_of(tensor)
            if nbytes and not address:
                raise RuntimeError(
                    f"the result would be a {oddity(tensor)} tensor, with no memory to write; "
                    "make this call outside the torch.func transform or mode that is active"
                )
            return tensor, address

        if device.kind == "host":
            return allocate
        # What Inductor's code calls. It skips the dispatcher, and always uses the current GPU.
        empty, current_gpu = torch._C._dynamo.guards._empty_strided_cuda, torch._C._cuda_getDevice
        index, has_others = device.index, torch.cuda.device_count() > 1

        def allocate_quickly() -> tuple[Any, int]:
            if (has_others and current_gpu() != index) or _are_functorch_transforms_active():
                return allocate()
            tensor = empty(shape, steps, kind)
            return tensor, tensor.data_ptr()

        return allocate_quickly

    def current_stream(self, device: Device) -> Callable[[], int] | None:
        # Under this name on ROCm too. The public torch.cuda.current_stream takes 5 us longer.
        on_gpu = device.kind != "host"
        return partial(torch._C._cuda_getCurrentRawStream, device.index) if on_gpu else None


def address_of(tensor: Any) -> int:
    """`data_ptr()`, or 0 for a tensor that would raise or warn if asked."""
    try:
        return tensor.data_ptr() if type(tensor) is Tensor or _is_plain(tensor) else 0
    except RuntimeError:
        return 0


def check_readable(tensor: Any, argument: str) -> None:
    """Refuses a tensor whose values a kernel can get neither directly nor from a copy."""
    _check_ordinary(tensor, argument)
    check_storage(tensor, argument)


def is_intercepted() -> bool:
    """Whether a tracer or a dispatch mode, harmless or not, sees this thread's operators."""
    if _len_torch_dispatch_stack() or _is_tracing():
        return True
    # Tracing before dispatch also sets a function mode, which is far quicker to ask about.
    has_mode: bool = _has_function_mode()
    return has_mode and torch._ops._len_torch_dispatch_stack_pre_dispatch() > 0


def _tracer() -> str | None:
    """What is recording or faking this thread's operators, and so would miss a kernel."""
    if _is_tracing():
        return "torch.jit.trace"
    if torch._C._get_dispatch_mode(_Mode.PROXY) or torch._ops._get_dispatch_mode_pre_dispatch(
        _Mode.PROXY
    ):
        return "make_fx or torch.export"
    return "FakeTensorMode" if torch._C._get_dispatch_mode(_Mode.FAKE) else None


def _check_ordinary(tensor: Any, argument: str) -> None:
    if tracer := is_intercepted() and _tracer():
        raise RuntimeError(
            f"{argument} is a tensor under {tracer}, which cannot trace this call's kernels; use "
            "amd_backend.torch, or make the call inside a torch.library.custom_op"
        )
    if kind := oddity(tensor):
        raise TypeError(
            f"{argument} is a {kind} tensor; it must be an ordinary one, on a GPU or the CPU"
        )


def check_storage(tensor: Any, argument: str) -> None:
    if not (reach := span(tensor.shape, tensor.stride())) or tensor._is_zerotensor():
        return
    start = tensor.storage_offset() * tensor.itemsize
    needed = start + reach * tensor.itemsize
    held = tensor.untyped_storage().nbytes() if tensor.data_ptr() > start else 0
    if held < needed:
        raise ValueError(
            f"{argument} has a storage of {held} bytes, which was freed or shrunk; its shape, "
            f"strides and offset need {needed}"
        )


@lru_cache(maxsize=4096)
def span(shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    """The number of elements from the first to the last. A tensor has no negative strides."""
    reach = sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
    return 0 if 0 in shape else reach + 1


def _is_plain(tensor: Any) -> bool:
    """Subclasses that dispatch for themselves, such as DTensor, have no memory of their own."""
    return type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__


def oddity(tensor: Any) -> str | None:
    """Its kind, if that is not one whose elements lie at strides in memory that we can reach."""
    if not _is_plain(tensor):
        return type(tensor).__name__
    if not (tensor.is_cuda or tensor.is_cpu):
        return str(tensor.device.type)
    if tensor.is_nested:
        return "nested"
    if tensor.layout is not torch.strided:
        return str(tensor.layout).removeprefix("torch.").lstrip("_")
    if tensor.is_quantized:
        return "quantized"
    if torch._is_functional_tensor(tensor):
        return "functional"
    return None if torch._C._has_storage(tensor) else "vmap or grad wrapper"


def laziness(tensor: Any) -> str | None:
    """Its kind, if PyTorch works out its values only when an operator reads them."""
    if tensor.is_neg() or tensor.is_conj():
        return "lazily negated or conjugated"
    return "lazy zero" if tensor._is_zerotensor() else None


def _tracked(tensor: Any) -> bool:
    """Whether autograd would follow it through an operation, in either direction."""
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    return forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None
