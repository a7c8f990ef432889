"""convert: switches a model's norms and RNNs to ours. revert: switches them back."""

import fnmatch
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from torch import nn
from torch.nn.modules.batchnorm import _NormBase

from amd_backend.torch import fusion, mixing, modules, recurrent
from amd_backend.torch.hand_written import HandWritten, reading_of
from amd_backend.torch.synchronization import SyncBatchNorm

_REPLACEMENTS: dict[type, type] = {
    nn.LayerNorm: modules.LayerNorm,
    nn.RMSNorm: modules.RMSNorm,
    nn.GroupNorm: modules.GroupNorm,
    nn.BatchNorm1d: modules.BatchNorm1d,
    nn.BatchNorm2d: modules.BatchNorm2d,
    nn.BatchNorm3d: modules.BatchNorm3d,
    nn.SyncBatchNorm: SyncBatchNorm,
    nn.InstanceNorm1d: modules.InstanceNorm1d,
    nn.InstanceNorm2d: modules.InstanceNorm2d,
    nn.InstanceNorm3d: modules.InstanceNorm3d,
    nn.RNN: recurrent.RNN,
    nn.LSTM: recurrent.LSTM,
    nn.GRU: recurrent.GRU,
}
_ORIGINALS = {ours: stock for stock, ours in _REPLACEMENTS.items()}
_OURS = (*_ORIGINALS, HandWritten)


def convert(
    model: nn.Module,
    *,
    fuse: bool = False,
    verbose: bool = True,
    exclude: str | type | nn.Module | Iterable[str | type | nn.Module] = (),
) -> nn.Module:
    """Switches each norm and RNN to this library's kernels, in place, and returns the model.

    The modules stay the same objects, with their parameters, buffers, hooks and flags, and a
    subclass keeps its overrides. With `fuse`, a norm also takes in the add and the activation that
    follow it, wherever that is proven to change nothing.

    `exclude` has the names (with wildcards), the classes or the objects of modules to leave alone,
    with all that they hold. Unless `verbose` is False, this prints what it did and left, and why.
    """
    mixing.require_module(model)
    excluded = _excluded(model, exclude)
    left: dict[tuple[str, str], list[str]] = {}
    for name, module in model.named_modules():
        reason = "it is excluded" if module in excluded else _convert_one(module)
        if reason and not isinstance(module, _OURS) and _seems_a_norm(module):
            left.setdefault((type(module).__name__, reason), []).append(name or "the model")
    obstacles = fusion.fuse(model, excluded) if fuse else None
    if verbose:
        print("\n".join(_account(model, left, obstacles)))
    return model


def revert(model: nn.Module) -> nn.Module:
    """Gives each converted or fused module its old class again, in place, and returns the model."""
    mixing.require_module(model)
    for module in model.modules():
        kind, written = type(module), mixing.unmixed(type(module))
        if isinstance(module, SyncBatchNorm) and not issubclass(
            written, nn.SyncBatchNorm | SyncBatchNorm
        ):
            continue  # its old class is not synchronized
        if isinstance(module, fusion.Fused) and written is not kind:
            module.__dict__.pop("_rewrite", None)
        module.__class__ = _ORIGINALS.get(kind, written)
    return model


def _convert_one(module: nn.Module) -> str:
    """Returns why not, if it is left as it is."""
    if isinstance(module, _OURS):
        return ""
    if stock := next((kind for kind in _REPLACEMENTS if isinstance(module, kind)), None):
        if not (reason := mixing.norm_obstacle(module, stock, _REPLACEMENTS[stock])):
            mixing.reclass(module, _REPLACEMENTS[stock])
        return reason
    if reason := mixing.obstacle(module, HandWritten):
        return reason
    if module._modules or type(module).__module__.startswith("torch."):
        return "it is not one of the norms that have kernels here"
    if not (reason := reading_of(module).obstacle):
        module.__class__ = mixing.mixed(HandWritten, type(module))
    return reason


def _seems_a_norm(module: nn.Module) -> bool:
    """Only decides whether to mention it."""
    named = "norm" in type(module).__name__.lower() and not any(module.children())
    return named or isinstance(module, (*_REPLACEMENTS, _NormBase))


def _excluded(model: nn.Module, exclude: Any) -> set[nn.Module]:
    named, found = dict(model.named_modules(remove_duplicate=False)), set[nn.Module]()
    chosen: list[nn.Module]
    several = isinstance(exclude, Iterable) and not isinstance(exclude, str | type | nn.Module)
    for item in exclude if several else [exclude]:
        if isinstance(item, type):
            chosen = [module for module in named.values() if isinstance(module, item)]
        elif isinstance(item, str):
            chosen = [
                m for name, m in named.items() if name == item or fnmatch.fnmatchcase(name, item)
            ]
        elif isinstance(item, nn.Module):
            chosen = [module for module in named.values() if module is item]
        else:
            raise TypeError(
                f"exclude has a {type(item).__name__}; it takes names, classes and modules"
            )
        if not chosen and not isinstance(item, type):
            what = repr(item) if isinstance(item, str) else f"a {type(item).__name__}"
            raise ValueError(f"exclude has {what}, which is none of the model's modules")
        found.update(part for module in chosen for part in module.modules())
    return found


def _account(
    model: nn.Module, left: dict[tuple[str, str], list[str]], obstacles: list[str] | None
) -> Iterator[str]:
    converted = Counter(type(m).__name__ for m in model.modules() if isinstance(m, _OURS))
    rnns = sum(isinstance(module, recurrent.Recurrent) for module in model.modules())
    yield f"amd_backend converted {converted.total() - rnns} norms" + f" and {rnns} RNNs" * bool(
        rnns
    )
    yield from (f"  {count} {kind}" for kind, count in converted.items())
    for (kind, reason), (first, *others) in left.items():
        more = f" and {len(others)} more" if others else ""
        yield f"  not converted: {first}{more} ({kind}), because {reason}"
    if left or not converted:
        yield "  enable() serves any module that calls PyTorch's own norms"
    if obstacles is not None:
        yield f"amd_backend fused {len(fused := fusion.fusions(model))} norms"
        yield from (f"  {line}" for line in (*fused, *obstacles))
