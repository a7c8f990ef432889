"""oneDNN's format tags, parsed by grammar.

A tag names each axis once, slowest first, in capitals if it is blocked. The blocks follow, slowest
first too, each as a size and a small letter: "aBcd16b", or by an alias's letters "nChw16c".
"""

import re
import string
from typing import NamedTuple

MAX_RANK = 12
MAX_BLOCKS = 12
LETTERS = string.ascii_lowercase[:MAX_RANK]

# The axes that an alias can have, in logical order.
_ALPHABETS = (
    *(lead + space for lead in ("nc", "oi", "goi") for space in ("", "w", "hw", "dhw")),
    *("tn", "tnc", "ldnc", "ldio", "ldgo", "ldigo"),
)
# The six of oneDNN's names that do not say what they mean.
_IRREGULAR = {
    "OhwI24o": "Ohwi24o",
    "OhwI32o": "Ohwi32o",
    "gOhwI24o": "gOhwi24o",
    "gOhwI32o": "gOhwi32o",
    "gIOhw2i8o16i2o": "gOIhw2i8o16i2o",
    "gIOdhw2i8o16i2o": "gOIdhw2i8o16i2o",
}
_BLOCK = "([1-9][0-9]{0,8})([a-z])"
_TAG = re.compile(f"([A-Za-z]*)((?:{_BLOCK})*)")


class WrongRankError(ValueError):
    """A good tag, but for another number of axes."""


class Block(NamedTuple):
    axis: int
    size: int


class Format(NamedTuple):
    order: tuple[int, ...]
    """The logical axes in memory order, slowest first."""
    blocks: tuple[Block, ...] = ()

    def __str__(self) -> str:
        blocked = {block.axis for block in self.blocks}
        outer = (LETTERS[a].upper() if a in blocked else LETTERS[a] for a in self.order)
        return "".join([*outer, *(f"{size}{LETTERS[axis]}" for axis, size in self.blocks)])


def parse_tag(tag: str, rank: int, argument: str = "tag") -> Format:
    if not isinstance(tag, str):
        raise TypeError(f'{argument} is {tag!r}; it must be a format tag such as "nhwc" or "acdb"')

    def refuse(rule: str) -> ValueError:
        return ValueError(f"{argument} is {tag!r}, which is no format tag: {rule}")

    match = _TAG.fullmatch(_IRREGULAR.get(tag, tag))
    if match is None:
        raise refuse('it must be letters and then any blocks, as in "nChw16c"')
    outer = _expand_rest(match[1], rank)
    alphabets = (LETTERS[: len(outer)], *_ALPHABETS)
    alphabet = next((a for a in alphabets if sorted(a) == sorted(outer.lower())), None)
    if alphabet is None:
        raise refuse('it must name each axis once, slowest first, as "acdb", "nhwc" and "axb" do')
    blocks = re.findall(_BLOCK, match[2])
    if {letter for _, letter in blocks} != {letter.lower() for letter in outer if letter.isupper()}:
        raise refuse("the axes that have blocks, and only they, must be in capitals")
    if len(blocks) > MAX_BLOCKS:
        raise refuse(f"it has {len(blocks)} blocks, and the limit is {MAX_BLOCKS}")
    if len(outer) != rank:
        raise WrongRankError(
            f"{argument} is {tag!r}, a tag for {len(outer)} axes; the array has {rank}"
        )
    return Format(
        tuple(alphabet.index(letter) for letter in outer.lower()),
        tuple(Block(alphabet.index(letter), int(size)) for size, letter in blocks),
    )


def _expand_rest(outer: str, rank: int) -> str:
    """Replaces an x by the axes after those that are named. "abx" and "axb" suit one axis too."""
    if outer.count("x") != 1:
        return outer
    if rank == 1 and sorted(outer) == ["a", "b", "x"]:
        return "a"
    return outer.replace("x", LETTERS[len(outer) - 1 : rank])
