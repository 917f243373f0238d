"""Merges and writes a gateway's config."""

import json
import re
from itertools import zip_longest

from .plan import Table


def merged(base: Table, over: Table) -> Table:
    """Tables merge by key and `backends` by position. Anything else is replaced."""
    result = base | over
    for key in base.keys() & over.keys():
        if isinstance(base[key], dict) and isinstance(over[key], dict):
            result[key] = merged(base[key], over[key])
        elif key == "backends":
            result[key] = [merged(old, new or {}) for old, new in zip_longest(base[key], over[key]) if old]
    return result


def pair(key: str, value: object) -> str:
    return f"{key if re.fullmatch(r'[A-Za-z0-9_-]+', key) else json.dumps(key)} = {inline(value)}"


def inline(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(pair(*item) for item in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(inline, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def as_toml(config: Table) -> str:
    return "".join(pair(*item) + "\n" for item in config.items())
