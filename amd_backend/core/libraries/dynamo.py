"""Keeps torch.compile out of the code that handles addresses, which it would trace wrongly.

A function opens with `if dynamo.is_active(): return dynamo.outside(function)(...)`, which breaks
the graph there. A decorator would do the same at a greater cost to every other call.
"""

import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

_P = ParamSpec("_P")
_R = TypeVar("_R")


def is_active() -> bool:
    """Whether Dynamo is tracing the caller, or has skipped it and will trace what it calls."""
    if "torch._dynamo" not in sys.modules:
        return False
    torch = sys.modules["torch"]
    if torch.compiler.is_dynamo_compiling():
        return True
    return bool(torch._C._dynamo.eval_frame.get_eval_frame_callback())


def outside(function: Callable[_P, _R]) -> Callable[_P, _R]:
    disabled: Callable[_P, _R] = sys.modules["torch"].compiler.disable(function)
    return disabled
