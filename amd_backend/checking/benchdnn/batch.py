"""The syntax of batch files: options that hold until changed, and problems that take them."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

MAX_COMBINATIONS = 1_000_000
MAX_DEPTH = 64
# These choose among oneDNN's implementations, or say how benchdnn runs, times and reports them.
# They ask nothing more of the result.
_WITHOUT_EFFECT = (
    *("allow-enum-tags-only", "attr-acc-mode", "attr-deterministic", "attr-fpmath"),
    *("attr-same-pd-check", "attr-scratchpad", "buffer-prefix", "canonical", "check-alg"),
    *("check-ref-impl", "cold-cache", "cpu-isa-hints", "ctx-exe", "ctx-init", "debug-check-ws"),
    *("engine", "execution-mode", "fast-ref", "fix-times-per-prb", "global-impl"),
    *("global-skip-impl", "impl", "max-ms-per-prb", "mem-check", "memory-kind", "mode"),
    *("mode-modifier", "num-streams", "perf-template", "repeats-per-prb", "skip-impl", "start"),
    *("stream-kind", "summary", "verbose"),
)
_VERBOSITY = re.compile("-v[0-9]+")


class Entry(NamedTuple):
    descriptor: str
    options: dict[str, str]
    place: str


class _Token(NamedTuple):
    text: str
    place: str


def read_batch(path: Path, defaults: Mapping[str, str]) -> Iterator[Entry]:
    """`defaults` has the driver's options. A list of values multiplies out."""
    lists = {name: [default] for name, default in defaults.items()}
    match = re.compile("")
    for text, place in _tokens(path, (), "--batch"):
        name, equals, value = text[2:].partition("=")
        if _VERBOSITY.fullmatch(text):
            continue
        if not text.startswith("--"):
            if math.prod(map(len, lists.values())) > MAX_COMBINATIONS:
                raise ValueError(f"{place}: the options make over {MAX_COMBINATIONS} combinations")
            for values in itertools.product(*lists.values()) if match.search(text) else ():
                yield Entry(text, dict(zip(lists, values, strict=True)), place)
        elif text == "--reset":
            lists, match = {key: [default] for key, default in defaults.items()}, re.compile("")
        elif name not in (*lists, "match", *_WITHOUT_EFFECT):
            known = ", ".join(f"--{key}" for key in (*defaults, "match", "batch", "reset"))
            raise ValueError(f"{place}: unknown option --{name}; this driver has {known}")
        elif not equals:
            raise ValueError(f"{place}: --{name} needs a value, as in --{name}=...")
        elif name == "match":
            try:
                match = re.compile(value)
            except re.error as error:
                raise ValueError(f"{place}: --match is no regular expression: {error}") from None
        elif name in lists:
            lists[name] = [item or defaults[name] for item in value.split(",")]


def _tokens(path: Path, including: tuple[Path, ...], named_at: str) -> Iterator[_Token]:
    """The file's tokens, with those of the batches that it includes in their places."""
    if path.resolve() in including:
        raise ValueError(f"{named_at}: {path} includes itself")
    if len(including) >= MAX_DEPTH:
        raise ValueError(f"{named_at}: batches are nested more than {MAX_DEPTH} deep")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise ValueError(f"{named_at}: cannot read {path} as UTF-8 text: {error}") from None
    for token in _split(text, path):
        if token.text.startswith("--batch="):
            name = Path(token.text.removeprefix("--batch="))
            nested = (
                name if name.is_file() and not (path.parent / name).exists() else path.parent / name
            )
            yield from _tokens(nested, (*including, path.resolve()), token.place)
        else:
            yield token


def _split(text: str, path: Path) -> list[_Token]:
    tokens: list[_Token] = []
    unfinished = False
    for number, line in enumerate(text.split("\n"), start=1):
        content = re.split(r"(?:^|\s)#", line, maxsplit=1)[0].strip()
        words = content.removesuffix("\\").split()
        if unfinished and words and not words[0].startswith("--"):
            tokens[-1] = tokens[-1]._replace(text=tokens[-1].text + words.pop(0))
        tokens += [_Token(word, f"{path}:{number}") for word in words]
        # A backslash carries on a word that it touches, or a list that has more to come.
        unfinished = bool(re.search(r"(\S|[,+=]\s+)\\$", content)) or (
            unfinished and content == "\\"
        )
    return tokens
