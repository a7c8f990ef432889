"""Fuses batch norm with the add and the ReLU that follow it.

The smallest module that has the whole pattern gets a new forward, from its torch.fx graph. It stays
the same object, with the same submodules, and passes for its old class. The old forward runs
whenever anything that the graph depends on has changed.
"""

import weakref
from collections.abc import Callable, Collection, Iterator
from typing import Any

import torch
from torch import fx, nn

from amd_backend.torch.chains import Chain, calls, chains, is_hooked, is_norm, merge
from amd_backend.torch.mixing import mixed
from amd_backend.torch.modules import BatchNorm
from amd_backend.torch.tracing import Trace, UntraceableError, trace


class _Rewrite:
    """A module's new forward, and what that assumes."""

    def __init__(self, module: nn.Module, inlined: Collection[nn.Module], traced: Trace) -> None:
        found = list(chains(module, traced.graph))
        self.descriptions = [str(chain) for chain in found]
        self._reads = traced.reads
        self._bypassed = {*inlined, *(m for chain in found for m in _modules_of(module, chain))}
        parents = {module, *inlined, *filter(_is_container, module.modules())}
        self._children = [(parent, list(parent._modules.items())) for parent in parents]
        self.owner, self.number = module, id(self)
        _rewrites[self.number] = self
        for chain in found:
            merge(chain)
        self.forward: Callable[..., Any] = type(fx.GraphModule(module, traced.graph)).forward

    def holds(self) -> bool:
        return (
            not any(map(is_hooked, self._bypassed))
            and all(list(parent._modules.items()) == items for parent, items in self._children)
            and all(getattr(m, name, self) is value for (m, name), value in self._reads.items())
        )


# By number, because torch.compile can hand a plain function only constants.
_rewrites: weakref.WeakValueDictionary[int, _Rewrite] = weakref.WeakValueDictionary()


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _holds(number: int) -> bool:
    return _rewrites[number].holds()


def _is_current(module: nn.Module) -> bool:
    rewrite = module._rewrite  # which a shallow copy shares
    return rewrite is not None and rewrite.owner is module and _holds(rewrite.number)


class Fused(nn.Module):
    """Mixed into the class of a module that has a rewrite. Pickles name it, so it must stay."""

    _rewrite: Any = None

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        tensors = all(isinstance(a, torch.Tensor) for a in (*arguments, *keywords.values()))
        if tensors and _is_current(self):
            return self._rewrite.forward(self, *arguments, **keywords)
        return super().forward(*arguments, **keywords)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_rewrite": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Code is not stored: the submodules are whole by now, so it is made again."""
        super().__setstate__(state)
        try:
            self._rewrite = _rewrite(self)
        except (UntraceableError, AttributeError):  # the latter if a submodule refers back to this
            self._rewrite = None


def fuse(model: nn.Module) -> list[str]:
    """Rewrites the model's modules. Returns why any could not be."""
    obstacles = []
    for name, module in model.named_modules():
        try:
            rewrite = _rewrite(module)
        except UntraceableError as error:
            obstacles.append(f"not traced: {name or 'the model'}, because {error}")
            continue
        if rewrite:
            if not isinstance(module, Fused):
                module.__class__ = mixed(Fused, type(module))
            module._rewrite = rewrite
    return obstacles


def fusions(model: nn.Module) -> list[str]:
    """Each fused batch norm and what it takes in, such as "layer1.0.bn3 + add + relu"."""
    found: dict[str, str] = {}
    for name, module in model.named_modules():  # an outer rewrite comes first, and has the say
        if isinstance(module, Fused) and _is_current(module):
            for description in module._rewrite.descriptions:
                whole = f"{name}.{description}" if name else description
                found.setdefault(whole.partition(" + ")[0], whole)
    return list(found.values())


def _rewrite(module: nn.Module) -> _Rewrite | None:
    """From the forwards as they were written, even of modules that are already fused."""
    classes = {inner: type(inner) for inner in module.modules() if isinstance(inner, Fused)}
    try:
        for inner, mixture in classes.items():
            inner.__class__ = mixture.__bases__[1]
        return _rewrite_unfused(module)
    finally:
        for inner, mixture in classes.items():
            inner.__class__ = mixture


def _rewrite_unfused(module: nn.Module) -> _Rewrite | None:
    inlined = list(_open_ended(module))
    if _is_container(module) or not _has_norm(module, inlined):
        return None
    found = chains(module, trace(module, inlined).graph)
    if not (norms := {module.get_submodule(chain.norm.target) for chain in found}):
        return None
    inlined = [inner for inner in inlined if not norms.isdisjoint(inner.modules())]
    return _Rewrite(module, inlined, trace(module, inlined))


def _modules_of(module: nn.Module, chain: Chain) -> list[nn.Module]:
    """Those whose forwards a fusion relies on."""
    nodes = (*chain.norm.args, chain.norm, *chain.followers)
    return [module.get_submodule(node.target) for node in nodes if node.op == "call_module"]


def _is_container(module: nn.Module) -> bool:
    """Such as a ModuleList, which has no forward."""
    return bool(type(module).forward is nn.Module.forward)


def _open_ended(module: nn.Module) -> Iterator[nn.Module]:
    """The modules within that return a batch norm's result, whose chain may go on outside them."""
    for child in module.children():
        within = list(_open_ended(child))
        if _is_container(child):
            yield from within
        elif not is_hooked(child) and _has_norm(child, within) and _ends_in_norm(child, within):
            yield from (child, *within)


def _has_norm(module: nn.Module, inlined: Collection[nn.Module]) -> bool:
    """Whether its forward could call a batch norm that no child has already dealt with."""
    return bool(inlined) or any(
        isinstance(child, BatchNorm) or (_is_container(child) and _has_norm(child, ()))
        for child in module.children()
    )


def _ends_in_norm(module: nn.Module, inlined: Collection[nn.Module]) -> bool:
    try:
        graph = trace(module, inlined).graph
    except UntraceableError:
        return False
    (node,) = graph.output_node().args
    while calls(module, node, nn.Identity):
        (node,) = node.args
    return is_norm(module, node)
