"""Fuses batch norm with the add and the ReLU that follow it.

The smallest module that has the whole pattern gets a new forward, from its torch.fx graph. It stays
the same object, with the same submodules, and passes for its old class.
"""

import operator
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import torch
from torch import fx, nn

from amd_backend.torch.mixing import mixed
from amd_backend.torch.modules import BatchNorm
from amd_backend.torch.tracing import UntraceableError, trace

_ADDS = (operator.add, torch.add, "add", "add_")
_RELUS = (torch.relu, torch.relu_, nn.functional.relu, nn.functional.relu_, "relu", "relu_")


class _Chain(NamedTuple):
    """A batch norm, and the nodes after it that it can take in."""

    norm: fx.Node
    followers: list[fx.Node]
    add: fx.Node | None
    relu: bool

    def __str__(self) -> str:
        return f"{self.norm.target}{' + add' * bool(self.add)}{' + relu' * self.relu}"


class _Rewrite(NamedTuple):
    forward: Any
    assumed: list[tuple[list[str], nn.Module]]
    """The path to each module that the new forward bypasses or calls otherwise, and that module."""
    descriptions: list[str]


class Fused(nn.Module):
    """Mixed into the class of a module that has a rewrite. Pickles name it, so it must stay."""

    _rewrite: Any

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        if self._rewrite is not None and self._rewrite_holds():
            return self._rewrite.forward(self, *arguments, **keywords)
        return super().forward(*arguments, **keywords)

    def _rewrite_holds(self) -> bool:
        """Not once a module has been replaced, or has a hook that expects to see it work alone."""
        for path, assumed in self._rewrite.assumed:
            module = self
            for name in path:
                module = None if module is None else module._modules.get(name)
            if module is not assumed or _is_hooked(assumed):
                return False
        return True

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
        if isinstance(module, Fused) and module._rewrite and module._rewrite_holds():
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
    if not _has_norm(module, inlined) or type(module).forward is nn.Module.forward:
        return None
    norms = [module.get_submodule(c.norm.target) for c in _chains(module, trace(module, inlined))]
    if not norms:
        return None
    inlined = [inner for inner in inlined if not set(inner.modules()).isdisjoint(norms)]
    graph = trace(module, inlined)
    chains = list(_chains(module, graph))
    nodes = [node for chain in chains for node in (chain.norm, *chain.followers)]
    paths = [node.target for node in nodes if node.op == "call_module"]
    for name, inner in module.named_modules():
        if inner in inlined:  # its own structure is now part of the code
            paths += [name, *(f"{name}.{child}" for child, _ in inner.named_children())]
    assumed = [(path.split("."), module.get_submodule(path)) for path in dict.fromkeys(paths)]
    descriptions = [str(chain) for chain in chains]
    for chain in chains:
        _merge(chain)
    return _Rewrite(type(fx.GraphModule(module, graph)).forward, assumed, descriptions)


def _open_ended(module: nn.Module) -> Iterator[nn.Module]:
    """The modules within that return a batch norm's result, whose chain may go on outside them."""
    for child in module.children():
        if not any(isinstance(m, BatchNorm) for m in child.modules()) or isinstance(
            child, BatchNorm
        ):
            continue
        within = list(_open_ended(child))
        if type(child).forward is nn.Module.forward:  # such as a ModuleList
            yield from within
        elif not _is_hooked(child) and _has_norm(child, within) and _ends_in_norm(child, within):
            yield from (child, *within)


def _has_norm(module: nn.Module, inlined: Collection[nn.Module]) -> bool:
    """Whether its forward could call a batch norm that no child has already dealt with."""
    return bool(inlined) or any(
        isinstance(child, BatchNorm)
        or (type(child).forward is nn.Module.forward and _has_norm(child, ()))
        for child in module.children()
    )


def _ends_in_norm(module: nn.Module, inlined: Collection[nn.Module]) -> bool:
    try:
        graph = trace(module, inlined)
    except UntraceableError:
        return False
    (node,) = graph.output_node().args
    while _calls(module, node, nn.Identity):
        (node,) = node.args
    return _is_norm(module, node)


def _chains(module: nn.Module, graph: fx.Graph) -> Iterator[_Chain]:
    taken = set()
    for norm in (node for node in graph.nodes if _is_norm(module, node)):
        followers: list[fx.Node] = []
        add, relu, last = None, False, norm
        while len(last.users) == 1 and not relu:
            (node,) = last.users
            if add is None and node not in taken and _is_add(node, last) and _can_wait(norm, node):
                taken.add(add := node)
            elif _is_relu(module, node, last):
                relu = True
            elif not _calls(module, node, nn.Identity):
                break
            followers.append(last := node)
        if add or relu:
            yield _Chain(norm, followers, add, relu)


def _merge(chain: _Chain) -> None:
    norm, followers, add, relu = chain
    if add is not None:
        first, second = add.args
        add.prepend(norm)  # by when the residual is there
        norm.update_kwarg("residual", second if first in (norm, *followers) else first)
    if relu:
        norm.update_kwarg("activation", "relu")
    followers[-1].replace_all_uses_with(norm)
    for node in reversed(followers):
        norm.graph.erase_node(node)


def _can_wait(norm: fx.Node, add: fx.Node) -> bool:
    """Whether nothing between the two could change the norm's input or its running statistics."""
    node, (x,) = norm.next, norm.args
    fresh = x.op != "placeholder" and len(x.users) == 1
    while node is not add:
        if not fresh or node.target == norm.target:
            return False
        node = node.next
    return True


def _calls(module: nn.Module, node: Any, kind: type) -> bool:
    """Whether it is a plain call to a submodule whose forward is that of this class."""
    if not isinstance(node, fx.Node) or node.op != "call_module" or node.kwargs:
        return False
    called = module.get_submodule(node.target)
    same = type(called).forward is kind.forward and "forward" not in vars(called)  # type: ignore[attr-defined]
    return same and not _is_hooked(called)


def _is_norm(module: nn.Module, node: Any) -> bool:
    return _calls(module, node, BatchNorm) and isinstance(node.args[0], fx.Node)


def _is_add(node: fx.Node, operand: fx.Node) -> bool:
    if not _is_one_of(node, _ADDS) or node.kwargs or len(node.args) != 2:
        return False
    first, second = node.args
    tensors = isinstance(first, fx.Node) and isinstance(second, fx.Node) and first is not second
    return tensors and (node.target != "add_" or first is operand)


def _is_relu(module: nn.Module, node: fx.Node, operand: fx.Node) -> bool:
    known = _is_one_of(node, _RELUS) or _calls(module, node, nn.ReLU)
    return known and node.args[:1] == (operand,)


def _is_one_of(node: fx.Node, targets: tuple[Any, ...]) -> bool:
    return node.op in ("call_function", "call_method") and node.target in targets


def _is_hooked(module: nn.Module) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
    )
