"""oneDNN's format tags, parsed by grammar."""

import string

MAX_RANK = 12
LETTERS = string.ascii_lowercase[:MAX_RANK]

# Each family of aliases lists its axes in logical order. A tag uses some of one family's letters.
_FAMILIES = ("ncdhw", "goidhw", "tnc", "ldnc", "ldigo")


def parse_tag(tag: str, rank: int, argument: str = "tag") -> tuple[int, ...]:
    """The logical axes in memory order, slowest first."""
    if not isinstance(tag, str):
        raise TypeError(f'{argument} is {tag!r}; it must be a format tag such as "nhwc" or "acdb"')
    order = _order(tag, rank)
    if order is None:
        raise ValueError(
            f"{argument} is {tag!r}, which is no format tag: it must name each axis once, slowest "
            'first, as "acdb", "nhwc" and "axb" do'
        )
    if len(order) != rank:
        raise ValueError(
            f"{argument} is {tag!r}, a tag for {len(order)} axes; the array has {rank}"
        )
    return order


def _order(tag: str, rank: int) -> tuple[int, ...] | None:
    if tag.count("x") == 1:  # it stands for the axes after those that are named
        named = tag.replace("x", "")
        if sorted(named) != list(LETTERS[: len(named)]):
            return None
        letters = tag.replace("x", LETTERS[len(named) : rank])
        return tuple(LETTERS.index(letter) for letter in letters if letter in LETTERS[:rank])
    if len(set(tag)) != len(tag):
        return None
    for family in (LETTERS[: len(tag)], *_FAMILIES):
        if set(tag) <= set(family):
            present = [letter for letter in family if letter in tag]
            return tuple(present.index(letter) for letter in tag)
    return None


def format_tag(order: tuple[int, ...]) -> str:
    return "".join(LETTERS[axis] for axis in order)
