"""Gives a module a forward in which norms are fused, to run while its guards hold."""

import contextlib
from collections.abc import Container
from typing import Any, cast

from torch import nn

from amd_backend.torch import mixing, patterns, tracing


class Fused(nn.Module):
    """Mixed into the class of a module that has a rewrite. Pickles name it, so it must stay."""

    # One, or one for training and one for evaluation. TorchScript would refuse an annotation.
    _rewrite = cast(Any, None)

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        for fused in self._rewrite or ():
            if fused and not keywords and len(arguments) == fused.arity and fused.holds(self):
                return fused.forward(self, *arguments)
        return super().forward(*arguments, **keywords)

    def __setstate__(self, state: Any) -> None:
        super().__setstate__(state)
        with contextlib.suppress(Exception):  # if it is now unproven, `fusions` does not list it
            _fuse_one(self)


def _fuse_one(module: nn.Module) -> tracing.Tracer:
    """Fuses what it can in one module. If the forward is not proven, the exception says why."""
    if reason := mixing.obstacle(module, Fused, "_rewrite"):
        raise TypeError(reason)
    programs = [tracing.Tracer(module, training) for training in (True, False)]
    if any(merged := [tuple(patterns.merge(program)) for program in programs]):
        module.__class__ = mixing.mixed(Fused, mixing.unmixed(type(module)))
        rewrites = [p.compile(type(module), m) for p, m in zip(programs, merged, strict=True)]
        module._rewrite = list(dict.fromkeys(rewrites))
    return programs[0]


def fuse(model: nn.Module, excluded: Container[nn.Module] = ()) -> list[str]:
    """Rewrites the model's modules, inner ones first. Returns why any norm is not fused."""
    obstacles, ends_in_norm = [], {m for m in model.modules() if isinstance(m, tracing.FUSABLE)}
    tested = mixing.open_to_class_tests(model)
    for name, module in sorted(model.named_modules(), key=lambda m: len(list(m[1].modules()))):
        if module in excluded or ends_in_norm.isdisjoint(module.children()):
            continue
        try:
            if module in tested:
                raise TypeError("its parent's forward may test its class")
            if mixing.overrides(type(module), "forward"):  # unlike a ModuleList
                program = _fuse_one(module)
                obstacles += [f"{name}.{obstacle}".lstrip(".") for obstacle in program.obstacles]
                if tracing.NORM not in [step.operation for step in program.steps[-1].inputs]:
                    continue
            ends_in_norm.add(module)
        except Exception as error:  # a forward can fail in any way on a stand-in
            obstacles.append(f"{name or 'the model'}, because {error}")
    return [f"not fused: {obstacle}" for obstacle in dict.fromkeys(obstacles)]


def fusions(model: nn.Module) -> list[str]:
    """Each fused norm and what it takes in, such as "layer1.0.bn3 + add + relu"."""
    found: dict[str, str] = {}
    for name, module in model.named_modules():  # an outer rewrite comes first, and has the say
        rewrites = module._rewrite if isinstance(module, Fused) else ()
        for fusion in next((r.fusions for r in rewrites or () if r and r.holds(module)), ()):
            norm = (fusion := f"{name}.{fusion}".lstrip(".")).partition(" + ")[0]
            found[norm] = found.pop(norm, fusion)
    return list(found.values())
