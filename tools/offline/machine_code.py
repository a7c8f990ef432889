"""A kernel's disassembly, and the patterns in it that cost speed or bits."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

_LINE = re.compile(r"^\s+(\w.*?)\s*// ([0-9A-F]+):", re.MULTILINE)
_WAIT = re.compile(r"(?:s_waitcnt .*vmcnt\(|s_wait_loadcnt |s_wait_loadcnt_dscnt )(\w+)")
# A team's reduction, in one wave or in several. The loads after it belong to another pass.
_ENDS_A_PASS = re.compile(r"s_barrier|ds_bpermute|v_\w+_dpp")
# A wait comes straight after a load if fewer vector instructions than this lie between them.
_LITTLE_WORK = 32
# A prefetch ends with the mean and variance. A wait that leaves only those is for the whole row.
_LAST_LOADS = 2
_VECTOR_LOAD = re.compile("global_load_(dwordx|b64|b128)")
MATRIX = "v_(mfma|wmma)"
_MULTIPLIES = re.compile(rf"{MATRIX}|v_(pk_|dual_)?fmac?_f(32|64)|v_dot4|v_mad_i32_i24")


class Instruction(NamedTuple):
    text: str
    target: int | None
    """For a branch, the index of the instruction that it goes to."""

    @property
    def loads(self) -> bool:
        return self.text.startswith("global_load")

    @property
    def stores(self) -> bool:
        return self.text.startswith("global_store")

    @property
    def loads_left(self) -> int | None:
        """For a wait for loads, how many may still be in flight after it."""
        if not (wait := _WAIT.match(self.text)):
            return None
        # On gfx12, the combined form has the loads' count in its upper byte.
        return int(wait[1], 0) >> (8 if "_dscnt" in self.text else 0)


@dataclass(frozen=True)
class Code:
    instructions: tuple[Instruction, ...]

    @staticmethod
    def parse(listing: str) -> "Code":
        """From llvm-objdump's listing of one kernel."""
        lines = [(text, int(address, 16)) for text, address in _LINE.findall(listing)]
        while lines and lines[-1][0].startswith(("s_nop", "s_code_end")):  # padding
            lines.pop()
        indices = {address: index for index, (_, address) in enumerate(lines)}

        def target(text: str, address: int) -> int | None:
            if not (branch := re.fullmatch(r"s_c?branch\w* (\d+)", text)):
                return None
            words = (int(branch[1]) ^ 0x8000) - 0x8000
            return indices[address + 4 + 4 * words]

        return Code(tuple(Instruction(text, target(text, address)) for text, address in lines))

    def count(self, pattern: str) -> int:
        """The instructions that start with a match for this regular expression."""
        match = re.compile(pattern).match
        return sum(bool(match(instruction.text)) for instruction in self.instructions)

    @property
    def wide_loads(self) -> int:
        """16-byte global loads."""
        return self.count("global_load_(dwordx4|b128)")

    @property
    def wide_stores(self) -> int:
        return self.count("global_store_(dwordx4|b128)")

    @property
    def loses_negative_zero(self) -> bool:
        """Whether it converts a product to f16 as a * b + 0."""
        return bool(self.count(r"v_fma_mix(lo|hi)_f16 .*, 0( |$)"))

    @property
    def longest_series(self) -> int:
        """The most loads in a row that are each waited for before the next is issued."""
        longest = series = in_flight = work = 0
        for instruction in self.instructions:
            work += instruction.text.startswith("v_")
            if instruction.loads:
                series = series if work < _LITTLE_WORK else 0
                in_flight, work = in_flight + 1, 0
            elif instruction.loads_left == 0 and in_flight:
                series, in_flight = series + 1 if in_flight == 1 else 0, 0
                longest = max(longest, series)
            elif instruction.stores or _ENDS_A_PASS.match(instruction.text):
                series = 0
        return longest

    @property
    def has_prefetch(self) -> bool:
        """Whether a loop that stores has loads of its own.

        The loads of a loop within it do not count: those are not ahead of their use.
        """
        return bool(list(self._outer_loads()))

    @property
    def waits_for_prefetch(self) -> bool:
        """Whether, straight after one of those loads, it waits for all but the last few, or all."""
        # A wait that leaves all of the loop's loads so far in flight is for earlier ones.
        return any(
            self._waits_straight_after(load, min(earlier, _LAST_LOADS))
            for earlier, load in enumerate(sorted(self._outer_loads()))
        )

    @property
    def waits_at_barrier(self) -> bool:
        """Whether it waits for those loads, or all but the last few, on its way to a barrier."""
        loads, code = sorted(self._outer_loads()), self.instructions
        barriers = {i for i in self._main_loop if code[i].text.startswith("s_barrier")}
        if not (loads and barriers):
            return False
        # What an inner loop waits for is its own loads.
        way = self._reached_from(
            loads[-1], barriers | {i for i in self._main_loop if code[i].loads}
        )
        waits = (code[i].loads_left for i in way & self._main_loop)
        return any(left is not None and left <= min(len(loads) - 1, _LAST_LOADS) for left in waits)

    @property
    def hidden_share(self) -> float:
        """Of a tile loop's multiplying, how much lies between its loads and the wait for them."""
        barriers = (
            i for i, each in enumerate(self.instructions) if each.text.startswith("s_barrier")
        )
        turns = [[self.instructions[i] for i in self._shortest_turn(each)] for each in barriers]
        turns = [turn for turn in turns if any(each.loads for each in turn) and _multiplying(turn)]
        if not (turn := min(turns, key=len, default=[])):
            return 0
        # Any loads before the first of a vector are of scales.
        loads = [n for n, each in enumerate(turn) if each.loads]
        start = next((n for n in loads if _VECTOR_LOAD.match(turn[n].text)), loads[0])
        after, fetched = turn[start:] + turn[:start], sum(n >= start for n in loads)
        hidden = takewhile(lambda i: i.loads_left is None or i.loads_left >= fetched, after)
        return _multiplying(hidden) / _multiplying(turn)

    def _shortest_turn(self, start: int) -> list[int]:
        """The shortest way from an instruction back to it, if there is any."""
        came_from, waiting = dict[int, int](), deque([start])
        while waiting and start not in came_from:
            index = waiting.popleft()
            new = [each for each in self._successors(index) if each not in came_from]
            came_from |= dict.fromkeys(new, index)
            waiting += new
        way = [came_from[start]] if start in came_from else []
        while way and way[-1] != start:
            way.append(came_from[way[-1]])
        return way[::-1]

    def _waits_straight_after(self, load: int, most_left: int) -> bool:
        work = 0
        for instruction in self.instructions[load + 1 :]:
            work += instruction.text.startswith("v_")
            if (left := instruction.loads_left) is not None and left <= most_left:
                return True
            if work >= _LITTLE_WORK or instruction.loads:
                break
        return False

    @cached_property
    def _main_loop(self) -> set[int]:
        """Of the loops that store, the one that runs first, wherever it is laid out."""
        code = self.instructions
        follow = {i: self._reached_from(i) for i, each in enumerate(code) if each.stores}
        looping = [i for i in follow if i in follow[i]]
        if (store := max(looping, key=lambda i: len(follow[i]), default=None)) is None:
            return set()
        leading = defaultdict(list)
        for index in follow[store]:
            for successor in self._successors(index):
                leading[successor].append(index)
        return _closure(store, leading.__getitem__)

    def _outer_loads(self) -> Iterator[int]:
        loop = self._main_loop
        outside = ({0} | self._reached_from(0, loop)) - loop
        heads = {j for i in outside for j in self._successors(i) if j in loop}
        loads = (i for i in loop if self.instructions[i].loads)
        yield from (i for i in loads if i in heads or i not in self._reached_from(i, heads))

    def _reached_from(self, start: int, ends: Container[int] = ()) -> set[int]:
        """The instructions that can follow this one, going no further than any of the `ends`."""
        return _closure(start, lambda i: () if i != start and i in ends else self._successors(i))

    def _successors(self, index: int) -> Iterator[int]:
        text, target = self.instructions[index]
        if target is not None:
            yield target
        if not text.startswith(("s_branch", "s_endpgm")) and index + 1 < len(self.instructions):
            yield index + 1


def _multiplying(instructions: Iterable[Instruction]) -> int:
    return sum(bool(_MULTIPLIES.match(each.text)) for each in instructions)


def _closure(start: int, neighbours: Callable[[int], Iterable[int]]) -> set[int]:
    """All that one step or more can reach."""
    reached: set[int] = set()
    waiting = [start]
    while waiting:
        new = set(neighbours(waiting.pop())) - reached
        reached |= new
        waiting += new
    return reached
