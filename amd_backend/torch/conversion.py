"""convert: switches a model's norms to ours."""

from typing import Any

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.utils import parametrize

from amd_backend.torch import fusion
from amd_backend.torch.mixing import mixed
from amd_backend.torch.modules import REPLACEMENTS, SyncBatchNorm

_ARITHMETIC = ("forward", "_apply_instance_norm")


def convert(model: nn.Module, *, fuse: bool = False, verbose: bool = True) -> nn.Module:
    """Switches each norm in the model to this library's kernels, in place, and returns the model.

    The modules stay the same objects, with their parameters, buffers, hooks and flags. One that has
    a forward of its own, or a parametrization, is left alone.

    With `fuse`, a batch norm also takes in the add and the ReLU that follow it, wherever torch.fx
    can trace them. Unless `verbose` is False, this prints what was fused and what was not.
    """
    _check_module(model)
    for module in model.modules():
        if (stock := _stock_class(module)) and not isinstance(module, REPLACEMENTS[stock]):
            _reclass(module, stock, REPLACEMENTS[stock])
    if fuse:
        obstacles = fusion.fuse(model)
        if verbose:
            fused = fusion.fusions(model)
            lines = [f"amd_backend fused {len(fused)} batch norms", *fused, *obstacles]
            print("\n  ".join(lines))
    return model


def synchronize(model: nn.Module, process_group: Any) -> nn.Module:
    """Makes each batch norm a SyncBatchNorm. Leaving one out would be wrong, so that is refused."""
    _check_module(model)
    norms = {name: m for name, m in model.named_modules() if isinstance(m, _BatchNorm)}
    for name, module in norms.items():
        if not (isinstance(module, SyncBatchNorm) or _stock_class(module)):
            raise TypeError(
                f"{name or 'module'} is a {type(module).__name__}, with a forward or a "
                "parametrization of its own; replace it with a SyncBatchNorm first"
            )
    for module in norms.values():
        module.__class__, module.process_group = SyncBatchNorm, process_group
    return model


def _check_module(model: Any) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; it must be a torch.nn.Module")


def _stock_class(module: nn.Module) -> type | None:
    """The class of PyTorch's whose arithmetic the module has, by their hand or by ours."""
    if parametrize.is_parametrized(module) or any(name in vars(module) for name in _ARITHMETIC):
        return None
    for stock, ours in REPLACEMENTS.items():
        if isinstance(module, stock) and all(
            getattr(type(module), name, None)
            in (getattr(stock, name, None), getattr(ours, name, None))
            for name in _ARITHMETIC
        ):
            return stock
    return None


def _reclass(module: nn.Module, stock: type, ours: type) -> None:
    module.__class__ = ours if type(module) is stock else mixed(ours, type(module))
