"""Finds in a torch.fx graph the batch norms that can take in what follows them, and merges them."""

import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import fx, nn
from torch.nn.modules import module as global_hooks

from amd_backend.torch.modules import BatchNorm

_ADDS_IN_PLACE = (operator.iadd, "add_")
_ADDS = (operator.add, torch.add, "add", *_ADDS_IN_PLACE)
_RELUS = (torch.relu, torch.relu_, nn.functional.relu, nn.functional.relu_, "relu", "relu_")
# Their results are new memory, never a view of something that could change.
_PRODUCERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose2d)


class Chain(NamedTuple):
    """A batch norm, and the nodes after it that it can take in."""

    norm: fx.Node
    followers: list[fx.Node]
    add: fx.Node | None
    relu: bool

    def __str__(self) -> str:
        return f"{self.norm.target}{' + add' * bool(self.add)}{' + relu' * self.relu}"


def chains(module: nn.Module, graph: fx.Graph) -> Iterator[Chain]:
    taken = set()
    for norm in (node for node in graph.nodes if is_norm(module, node)):
        followers: list[fx.Node] = []
        add, relu, last = None, False, norm
        while len(last.users) == 1 and not relu:
            (node,) = last.users
            if (
                add is None
                and node not in taken
                and _is_add(node, last)
                and _can_wait(module, norm, node)
            ):
                taken.add(add := node)
            elif _is_relu(module, node, last):
                relu = True
            elif not calls(module, node, nn.Identity):
                break
            followers.append(last := node)
        if add or relu:
            yield Chain(norm, followers, add, relu)


def merge(chain: Chain) -> None:
    norm, followers, add, relu = chain
    if add is not None:
        first, second = add.args
        add.prepend(norm)  # by when the residual is there
        norm.update_kwarg("residual", second if first in (norm, *followers) else first)
        norm.update_kwarg("inplace", add.target in _ADDS_IN_PLACE)
    if relu:
        norm.update_kwarg("activation", "relu")
    followers[-1].replace_all_uses_with(norm)
    for node in reversed(followers):
        norm.graph.erase_node(node)


def _can_wait(module: nn.Module, norm: fx.Node, add: fx.Node) -> bool:
    """Whether nothing between the two could change the norm's input or its running statistics."""
    node, (x,) = norm.next, norm.args
    fresh = len(x.users) == 1 and any(calls(module, x, kind) for kind in _PRODUCERS)
    while node is not add:
        harmless = fresh or calls(module, node, nn.Identity)
        if not harmless or node.target == norm.target:
            return False
        node = node.next
    return True


def calls(module: nn.Module, node: Any, kind: Any) -> bool:
    """Whether it is a plain call to a submodule whose forward is that of this class."""
    if not isinstance(node, fx.Node) or node.op != "call_module" or node.kwargs:
        return False
    called = module.get_submodule(node.target)
    return type(called).forward is kind.forward and not is_hooked(called)


def is_norm(module: nn.Module, node: Any) -> bool:
    return calls(module, node, BatchNorm) and isinstance(node.args[0], fx.Node)


def _is_add(node: fx.Node, operand: fx.Node) -> bool:
    if not _is_one_of(node, _ADDS) or node.kwargs or len(node.args) != 2:
        return False
    first, second = node.args
    tensors = isinstance(first, fx.Node) and isinstance(second, fx.Node) and first is not second
    return tensors and (node.target not in _ADDS_IN_PLACE or first is operand)


def _is_relu(module: nn.Module, node: fx.Node, operand: fx.Node) -> bool:
    known = _is_one_of(node, _RELUS) or calls(module, node, nn.ReLU)
    return known and node.args[:1] == (operand,)


def _is_one_of(node: fx.Node, targets: tuple[Any, ...]) -> bool:
    return node.op in ("call_function", "call_method") and node.target in targets


def is_hooked(module: nn.Module) -> bool:
    """Whether anything but its class's forward runs when it is called."""
    return bool(
        "forward" in vars(module)
        or global_hooks._has_any_global_hook()
        or module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
    )
