"""What a forward gets in place of real objects while it is traced, and the code that may run so."""

import dis
import operator
import re
from types import CodeType
from typing import Any, NoReturn

# The instructions of Python 3.11 to 3.14 that do nothing which a stand-in would not see.
_INSTRUCTIONS = re.compile(
    r"""(?x) RESUME | NOP | NOT_TAKEN | EXTENDED_ARG | POP_TOP | COPY | SWAP | RETURN_(VALUE|CONST)
    | LOAD_(CONST|SMALL_INT|GLOBAL|ATTR|METHOD) | ((LOAD|STORE)_FAST(_CHECK|_BORROW)?_?)+
    | PUSH_NULL | KW_NAMES | PRECALL | CALL | CALL_KW | JUMP_(FORWARD|BACKWARD) | RAISE_VARARGS
    | BUILD_(TUPLE|LIST|SLICE) | LIST_EXTEND | UNPACK_SEQUENCE | GET_ITER | (FOR|POP)_ITER | END_FOR
    | BINARY_(OP|SUBSCR|SLICE) | UNARY_(NEGATIVE|NOT) | (COMPARE|CONTAINS)_OP | TO_BOOL
    | POP_JUMP(_FORWARD|_BACKWARD)?_IF_(TRUE|FALSE|NONE|NOT_NONE) | JUMP_IF_(TRUE|FALSE)_OR_POP"""
)


def check(code: CodeType) -> set[str]:
    """Refuses code that could get round a stand-in. Returns the attributes it tests for None."""
    tested, attribute = set(), ""
    for instruction in dis.get_instructions(code):
        line = (instruction.positions and instruction.positions.lineno) or code.co_firstlineno
        where = f"{code.co_qualname} (line {line})"
        if not _INSTRUCTIONS.fullmatch(opname := instruction.opname):
            closes = code.co_freevars or code.co_cellvars
            cause = "super() or a closure" if closes else f"Python's {opname} instruction"
            raise TypeError(f"{where} has {cause}")
        if opname.endswith("_NONE"):
            if not attribute or instruction.is_jump_target:
                raise TypeError(f"{where} tests for None what is not an attribute")
            tested.add(attribute)
        attribute = instruction.argval if opname in ("LOAD_ATTR", "LOAD_METHOD") else ""
        if attribute.startswith(("__", "_traced_")):
            raise TypeError(f"{where} uses {attribute}")
    return tested


def _refuse(*_: Any) -> NoReturn:
    raise TypeError("it tests, unpacks or formats what is known only when it runs")


class StandIn:
    """Has only the given special methods. One, `operator`, serves for all the arithmetic."""

    def __init__(self, step: Any = None, **methods: Any) -> None:
        self._traced_step, self._traced_methods = step, methods

    __eq__ = __hash__ = __index__ = __repr__ = _refuse


def _special(name: str) -> Any:
    return lambda self, /, *args, **kw: self._traced_methods.get(name, _refuse)(*args, **kw)


def _operator(name: str, order: int = 1) -> Any:
    return lambda *x: _special("operator")(x[0], getattr(operator, name), *x[::order])


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"):
    setattr(StandIn, f"__{_name}__", _operator(_name))
    setattr(StandIn, f"__i{_name}__", _operator(f"i{_name}"))
    setattr(StandIn, f"__r{_name}__", _operator(_name, order=-1))
for _name in ("neg", "lt", "le", "gt", "ge"):
    setattr(StandIn, f"__{_name}__", _operator(_name))
for _name in ("call", "getattr", "getitem", "iter", "len"):
    setattr(StandIn, f"__{_name}__", _special(_name))
