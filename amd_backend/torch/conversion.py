"""convert: switches a model's norms to ours."""

from typing import Any

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from amd_backend.torch import fusion
from amd_backend.torch.mixing import mixed, obstacle, unmixed
from amd_backend.torch.modules import REPLACEMENTS, SyncBatchNorm

_ARITHMETIC = ("forward", "_apply_instance_norm")


def convert(model: nn.Module, *, fuse: bool = False, verbose: bool = True) -> nn.Module:
    """Switches each norm in the model to this library's kernels, in place, and returns the model.

    The modules stay the same objects, with their parameters, buffers, hooks and flags, and a
    subclass keeps its overrides. One that has a forward of its own, or a parametrization, is left
    alone.

    With `fuse`, a batch norm also takes in the add and the ReLU that follow it, wherever that is
    proven to change nothing. Unless `verbose` is False, this prints what was fused and what not.
    """
    _check_module(model)
    for module in model.modules():
        for stock, ours in REPLACEMENTS.items():
            convertible = isinstance(module, stock) and not isinstance(module, ours)
            if convertible and not _obstacle(module, stock, ours):
                _reclass(module, ours)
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
    pending = {name: m for name, m in norms.items() if not isinstance(m, SyncBatchNorm)}
    for name, module in pending.items():
        if isinstance(module, nn.SyncBatchNorm):
            reason = _obstacle(module, nn.SyncBatchNorm, SyncBatchNorm)
        else:
            reason = _obstacle(module, _BatchNorm, SyncBatchNorm, "process_group")
        if reason:
            raise TypeError(
                f"{name or 'module'} is a {type(module).__name__}, which cannot be synchronized "
                f"because {reason}"
            )
    for module in pending.values():
        _reclass(module, SyncBatchNorm)
    for module in norms.values():
        module.process_group = process_group
    for module in model.modules():
        if isinstance(module, fusion.Fused):
            fusion.fuse(module)  # its guards name the norms' old classes
    return model


def _check_module(model: Any) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; it must be a torch.nn.Module")


def _obstacle(module: nn.Module, stock: type, ours: type, *added: str) -> str:
    """Why a norm of one of PyTorch's classes cannot have our arithmetic, if there is a reason."""
    for name in _ARITHMETIC:
        known = getattr(stock, name, None), getattr(ours, name, None)
        if name in vars(module) or getattr(type(module), name, None) not in known:
            return f"it has its own {name}"
    return obstacle(module, ours, *added)


def _reclass(module: nn.Module, ours: type) -> None:
    written = unmixed(type(module))
    plain = written in REPLACEMENTS or written in REPLACEMENTS.values()
    module.__class__ = ours if plain else mixed(ours, written)
