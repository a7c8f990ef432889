"""Traces one module's forward with torch.fx, and refuses where the graph could differ from it."""

import inspect
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import fx, nn


class UntraceableError(Exception):
    """Its message is the reason."""


class _Tracer(fx.Tracer):
    """Submodules stay calls, but for those that are `inlined`."""

    proxy_buffer_attributes = True

    def __init__(self, inlined: Collection[nn.Module]) -> None:
        super().__init__()
        self._inlined, self._context = inlined, _context()

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return module not in self._inlined

    def create_node(self, *arguments: Any, **keywords: Any) -> fx.Node:
        if _context() != self._context:
            raise UntraceableError("it changes the gradient or autocast mode")
        return super().create_node(*arguments, **keywords)


def _context() -> tuple[Any, ...]:
    autocast = [
        (torch.is_autocast_enabled(d), torch.get_autocast_dtype(d)) for d in ("cpu", "cuda")
    ]
    return (
        torch.is_grad_enabled(),
        torch._C._autograd._top_saved_tensors_default_hooks(True),
        *autocast,
    )


def trace(module: nn.Module, inlined: Collection[nn.Module] = ()) -> fx.Graph:
    """A graph that does what the module's forward does, in training and in evaluation."""
    if "forward" in vars(module):
        raise UntraceableError("its forward has been replaced")
    for parameter in inspect.signature(module.forward).parameters.values():
        if parameter.default is not parameter.empty or parameter.kind.name.startswith("VAR"):
            raise UntraceableError(f"it has the optional argument {parameter.name}")
    graphs = [
        _in_a_sandbox([module, *inlined], training, lambda: _Tracer(inlined).trace(module))
        for training in (True, False)
    ]
    if str(graphs[0]) != str(graphs[1]):
        raise UntraceableError("it differs between training and evaluation")
    return graphs[0]


def _in_a_sandbox(modules: list[nn.Module], training: bool, run: Callable[[], Any]) -> Any:
    """Runs with this flag, and undoes and refuses any change to the modules' attributes."""
    flags = [module.training for module in modules]
    for module in modules:
        module.training = training
    containers = [
        container
        for module in modules
        for container in (vars(module), *vars(module).values())
        if isinstance(container, dict | list)
    ]
    copies = [container.copy() for container in containers]
    try:
        # Under autocast, so that a forward which turns it off is noticed too.
        with torch.enable_grad(), torch.autocast("cpu"), _gpu_autocast():
            graph = run()
        if any(_identities(a) != _identities(b) for a, b in zip(containers, copies, strict=True)):
            raise UntraceableError("it changes its own attributes, or makes constant tensors")
        return graph
    except UntraceableError:
        raise
    except Exception as error:  # a forward can fail in any way on a stand-in for a tensor
        raise UntraceableError(
            f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        ) from error
    finally:
        for container, copy in zip(containers, copies, strict=True):
            container.clear()
            container.update(copy) if isinstance(container, dict) else container.extend(copy)
        for module, flag in zip(modules, flags, strict=True):
            module.training = flag


def _gpu_autocast() -> Any:
    return torch.autocast("cuda", enabled=torch.cuda.is_available())


def _identities(container: Any) -> list[int]:
    return [id(item) for item in (container.values() if isinstance(container, dict) else container)]
