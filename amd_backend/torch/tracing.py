"""Records a forward by running its code on stand-ins, which give only what a guard can watch."""

import inspect
import operator
from functools import lru_cache, partial
from types import BuiltinFunctionType, FunctionType
from typing import Any

import torch
from torch import Tensor, nn

from amd_backend.torch.mixing import overrides, unmixed
from amd_backend.torch.modules import BatchNorm, GroupNorm
from amd_backend.torch.program import LITERALS, Program, Step
from amd_backend.torch.stand_ins import StandIn, check

FUSABLE = (BatchNorm, GroupNorm)
NORM = "a fusable norm"
"""The operation of a step that calls one of those."""
_ACTIVATIONS = (nn.ReLU, nn.ReLU6, nn.SiLU, nn.Hardswish)
_PLAIN = (*LITERALS, type(None), type(...), torch.dtype, torch.memory_format)
_BUILTINS = (enumerate, float, int, max, min, range, zip)
_CONTAINERS = (nn.Sequential, nn.ModuleList)
_HOMES = ("torch", "torch._C._nn", "torch._jit_internal", "torch.functional", "torch.nn.functional")


class Tracer(Program):
    """Takes every `training` flag to be the given one. It calls no module and changes none."""

    def __init__(self, module: nn.Module, training: bool) -> None:
        forward = unmixed(type(module)).forward
        super().__init__(forward.__code__.co_argcount - len(forward.__defaults__ or ()) - 1)
        self._training, self._tested_for_none, self._names = training, set[str](), dict[str, str]()
        self._unproven, self._late = "", slice(0)  # a call that may do anything; guards after it
        result = self._forward(Step("self", module=module))(*map(self._value, self.arguments))
        self._record("", "", None, result)

    def _record(self, kind: str, callee: str, owner: Step | None, /, *args: Any, **kw: Any) -> Any:
        """Adds a call, or with no callee a return. `owner` is the module or the method's value."""
        inputs = [owner] if owner else []
        takes_lists = (not owner or owner.module is None) and not hasattr(operator, kind)

        def render(value: Any) -> str:
            if isinstance(value, StandIn) and value._traced_step:
                inputs.append(value._traced_step)
                return inputs[-1].name
            if type(value) is slice:
                return "slice" + render((value.start, value.stop, value.step))
            if type(value) is tuple or (takes_lists and type(value) is list):
                items = "".join(f"{render(item)}, " for item in value)
                return f"({items})" if type(value) is tuple else f"[{items}]"
            if type(value) not in _PLAIN:
                raise TypeError("it passes on a function, or a list that might be changed")
            return self.constant(value)

        words = ", ".join([*map(render, args), *(f"{key}={render(x)}" for key, x in kw.items())])
        name, kind = f"v{len(self.steps)}", "" if "out" in kw else kind
        source = f"{name} = {callee}({words})" if callee else f"return {words}"
        direct = not kw and all(isinstance(x, StandIn) for x in args)
        step = Step(name, source, kind, (*inputs,), direct, (*self.guards[self._late],))
        step.operands = (*inputs[: bool(owner)], *map(_operand, args))
        step.keywords = {key: _operand(x) for key, x in kw.items()}
        self.steps.append(step)
        return self._value(step)

    def _apply(self, function: Any, /, *args: Any, **kw: Any) -> Any:
        return self._record(function.__name__, self.constant(function), None, *args, **kw)

    def _value(self, step: Step) -> StandIn:
        # A result is usually a tensor, but a submodule may return anything.
        def attribute(name: str) -> Any:
            if name in self._tested_for_none or not hasattr(Tensor, name):
                raise TypeError(f"it uses a result's {name}")
            if not callable(getattr(Tensor, name)):
                return self._apply(getattr, StandIn(step), name)
            return StandIn(call=partial(self._record, name, f"{step.name}.{name}", step))

        item = partial(self._apply, operator.getitem, StandIn(step))
        return StandIn(step, getattr=attribute, getitem=item, operator=self._apply)

    def _admit(self, name: str, expression: str, value: Any) -> Any:
        """Guards that the expression still has this value, and gives the value or a stand-in."""
        if type(value) is tuple:
            self.guards.append(f"type({expression}) is tuple and len({expression}) == {len(value)}")
            return tuple(self._admit(name, f"{expression}[{n}]", x) for n, x in enumerate(value))
        plain = type(value) in _PLAIN or any(value is builtin for builtin in _BUILTINS)
        namespace = any(value is each for each in (torch, nn, nn.functional))
        native = type(value) is BuiltinFunctionType and value.__module__ in _HOMES
        if not (plain or namespace or native or type(value) is FunctionType):
            self.expect(f"type({expression})", type(value))
            raise TypeError(f"it uses {name}, a {type(value).__name__}")
        self.expect(expression, value)
        if plain:
            return value
        known = self.constant(value)
        if namespace:
            return StandIn(getattr=lambda a: self._admit(a, f"{known}.{a}", getattr(value, a)))
        if not native:
            self.expect(f"{known}.__code__", value.__code__)
            if not _is_pytorchs(value):
                return StandIn(call=partial(self._run, value))
        return StandIn(call=partial(self._apply, value))

    def _run(self, function: FunctionType, /, *args: Any, **kw: Any) -> Any:
        class Globals(dict[str, Any]):
            def __missing__(_, name: str) -> Any:  # noqa: N805
                kind = type(value := (read := _reader(function, name))())
                if kind in (*_PLAIN, tuple) or (self._unproven and inspect.isroutine(value)):
                    raise TypeError(f"it uses the global variable {name}")
                return self._admit(name, f"{self.constant(read)}()", value)

        self._tested_for_none |= check(function.__code__)
        if defaults := function.__defaults__:
            defaults = self._admit("a default", f"{self.constant(function)}.__defaults__", defaults)
        return FunctionType(function.__code__, Globals(), None, defaults)(*args, **kw)

    def _attribute(self, owner: Step, name: str) -> Any:
        module, expression = owner.module, f"getattr({owner.name}, {name!r}, ...)"
        if overrides(kind := type(module), "__getattr__", "__getattribute__"):
            raise TypeError(f"{kind.__name__} has its own attribute lookup")
        if (value := inspect.getattr_static(module, name, self)) is self:
            value = getattr(module, name)  # a submodule, a parameter or a buffer
        late = isinstance(value, nn.Module | Tensor) and name not in self._tested_for_none
        if self._unproven and not late and kind not in _ACTIVATIONS:
            raise TypeError(f"it reads {name} after calling {self._unproven}, which may set it")
        if isinstance(value, nn.Module):
            return self._submodule(owner, name, expression, value)
        if isinstance(value, Tensor):  # a buffer may be, or become, a norm's running statistic
            self.keeps_order |= not issubclass(held := type(value), nn.Parameter)
            self.guards.append(f"isinstance({expression}, {self.constant(held)})")
            return self._apply(getattr, StandIn(owner), name)
        if type(value) is FunctionType and name not in vars(module):  # a method
            method, code = self._admit(name, f"type({owner.name}).{name}", value), value.__code__
            self.expect(f"{name!r} not in {owner.name}.__dict__ and {expression}.__code__", code)
            return StandIn(call=partial(method, self._module(owner)))
        if type(value) is FunctionType and value.__closure__ and not _is_pytorchs(value):
            self.expect(f"type({expression})", FunctionType)  # a guard on it might hold the module
            raise TypeError(f"its {name} is a closure")
        return self._admit(name, expression, self._training if name == "training" else value)

    def _submodule(self, owner: Step, name: str, expression: str, module: Any) -> StandIn:
        variable = self._names.setdefault(expression, f"m{len(self._names)}")
        source, path = f"{variable} = {expression}", f"{owner.path}.{name}".lstrip(".")
        self.steps.append(Step(variable, source, "getattr", (owner,), module=module, path=path))
        self.expect(f"type({variable} := {expression})", type(module))
        return self._module(self.steps[-1])

    def _module(self, step: Step) -> StandIn:
        uses = {f.__name__: partial(self._items, step, f) for f in (iter, len, operator.getitem)}
        uses |= {"getattr": partial(self._attribute, step), "call": partial(self._call, step)}
        return StandIn(step, **uses)

    def _items(self, owner: Step, use: Any, *args: Any) -> Any:
        """Applies iter, len or getitem to a container's modules, each looked up as it is used."""
        kind, children, table = type(owner.module), owner.module._modules, f"{owner.name}._modules"
        stock = [getattr(container, method := f"__{use.__name__}__") for container in _CONTAINERS]
        if getattr(kind, method, None) not in stock or hasattr(kind, "__bool__") or self._unproven:
            raise TypeError(f"it uses a {kind.__name__} whose items may change or are unknown")
        self.expect(f"type({owner.name}).{method}", getattr(kind, method))
        self.guards.append(f"list({table}) == {list(children)}")
        found = (self._submodule(owner, k, f"{table}[{k!r}]", m) for k, m in children.items())
        return found if use is iter else use(list(found), *args)

    def _forward(self, callee: Step) -> Any:
        where = f"{self.constant(written := unmixed(type(callee.module)))}.forward"
        return partial(self._admit("forward", where, written.forward), self._module(callee))

    def _call(self, callee: Step, /, *args: Any, **kw: Any) -> Any:
        """Inlines the module, unless it is a layer of PyTorch's or ours, or is not proven."""
        name, kind, before = callee.name, type(callee.module), (self.steps[:], self.guards[:])
        try:
            if not _is_plain_call(callee.module) or overrides(kind, "__call__", "_call_impl"):
                raise TypeError("it has a hook, or is not called in the usual way")
            self.expect(f"type({name}).__call__", kind.__call__)
            self.expect(f"type({name}).forward", kind.forward)
            self.guards.append(f"{self.constant(_is_plain_call)}({name})")
            run, layer = self._forward(callee), _layer_name(callee.module)
            if kind in _ACTIVATIONS:  # it stays a call, named for its one operation
                [only] = {run(*args, **kw)._traced_step, *self.steps[len(before[0]) :]}
                layer, self.steps = operation_of(only), before[0][:]
            if not (layer or callee.module._modules or kind is unmixed(kind)):
                raise TypeError("it is a hand-written norm, whose forward is ours")
            if layer or not self._unproven:
                return self._record(layer, name, callee, *args, **kw) if layer else run(*args, **kw)
        except Exception as error:  # a forward can fail in any way on a stand-in
            if issubclass(kind, (*FUSABLE, *_ACTIVATIONS)):
                self.obstacles.append(f"{callee.path}, because {error}")
        self.steps, self.guards = before
        self._unproven, self._late = callee.path, slice(len(self.guards), None)
        return self._record("", name, callee, *args, **kw)


def _is_pytorchs(function: FunctionType) -> bool:
    return function.__globals__.get("__name__") in _HOMES


def _is_plain_call(module: nn.Module) -> bool:
    """Whether calling it runs its class's forward and nothing else."""
    hooks = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks
    hooks = hooks or module._backward_pre_hooks or nn.modules.module._has_any_global_hook()
    # torch.compile guards against an instance's own method only if the method's code is read.
    usual = "forward" not in module.__dict__ and module.forward.__code__ is not None
    return usual and not hooks and module._compiled_call_impl is None


def _layer_name(module: nn.Module) -> str:
    """That of its class, if that is known to change no attribute and is better not inlined."""
    if module._modules or issubclass(kind := type(module), (nn.Identity, *_CONTAINERS)):
        return ""
    homes = kind.__module__, kind.forward.__globals__["__name__"]
    known = all(home.startswith(("torch.nn.modules.", "amd_backend.torch")) for home in homes)
    fusable = any(kind.forward is norm.forward for norm in FUSABLE)
    return NORM if fusable else kind.__name__ if known else ""


def _operand(value: Any) -> Any:
    return value._traced_step if isinstance(value, StandIn) else value


def operation_of(step: Step) -> str:
    """Its operation, except that a hardtanh from 0 to 6 is relu6."""
    if step.operation not in ("hardtanh", "hardtanh_"):
        return step.operation
    given = dict(zip(("min_val", "max_val"), step.operands[1:], strict=False)) | step.keywords
    return "relu6" if (given.get("min_val"), given.get("max_val")) == (0, 6) else step.operation


@lru_cache(256)
def _reader(function: FunctionType, name: str) -> Any:
    """Reads a global or a builtin as the function does, in a way that torch.compile can guard."""
    return eval(f"lambda: {name}", function.__globals__)
