"""Arguments that are lists of arrays, to any depth. Each has a port such as `weights[0][1]`."""

import re
from collections.abc import Mapping
from typing import Any

_ITEM = re.compile(r"(\w+)\[(\d+)\](.*)")


def flattened(named: Mapping[str, Any]) -> dict[str, Any]:
    """An empty list stays, so that it can be refused."""
    flat: dict[str, Any] = {}
    for name, value in named.items():
        if isinstance(value, list | tuple) and value:
            flat |= flattened({f"{name}[{n}]": item for n, item in enumerate(value)})
        else:
            flat[name] = value
    return flat


def nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    """The reverse, in tuples. An item that is left out before another is None."""
    found, lists = {}, dict[str, dict[str, Any]]()
    for port, value in flat.items():
        if item := _ITEM.fullmatch(port):
            lists.setdefault(item[1], {})[item[2] + item[3]] = value
        else:
            found[port] = value
    for name, ports in lists.items():
        items = nested(ports)
        found[name] = tuple(items.get(str(n)) for n in range(1 + max(map(int, items))))
    return found
