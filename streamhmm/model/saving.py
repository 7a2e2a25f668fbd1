"""TOML laid out for people: keyed by names, with a row on each line."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import tomli_w

_WIDTH = 100
_CONTROLS = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")


def model_text(table: Mapping[str, Any], comment: str = "") -> str:
    """The contents of a model file."""
    lines = [f"# {_CONTROLS.sub(' ', line)}".rstrip() for line in comment.splitlines()]
    lines += [""] * bool(lines)
    for key in ("states", "initial"):
        lines += _entry(key, table[key])
    for key, section in table.items():
        if key == "emissions":
            for name, emission in section.items():
                lines += ["", f"[emissions.{toml_key(name)}]", *_parameters(emission)]
        elif key not in ("states", "initial"):
            lines += ["", f"[{key}]"]
            for name, row in section.items():
                lines += _entry(toml_key(name), row)
    return "\n".join(lines) + "\n"


def _parameters(emission: Mapping[str, Any]) -> Iterator[str]:
    for key, value in emission.items():
        if isinstance(value, Mapping) and _is_nested(list(value.values())):
            for state, row in value.items():
                yield from _entry(f"{key}.{toml_key(state)}", row)
        else:
            yield from _entry(key, value)


def _entry(key: str, value: Any) -> list[str]:
    line = f"{key} = {toml_value(value)}"
    if isinstance(value, Mapping) and len(line) > _WIDTH and value:
        return [f"{key}.{toml_key(name)} = {toml_value(each)}" for name, each in value.items()]
    if _is_nested(value):
        return [f"{key} = [", *(f"    {toml_value(row)}," for row in value), "]"]
    return [line]


def _is_nested(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(each, list) for each in value)


def toml_key(name: str) -> str:
    return tomli_w.dumps({name: 0}).removesuffix(" = 0\n")


def toml_value(value: Any) -> str:
    """On one line, where the library would give each entry of a list its own."""
    if isinstance(value, Mapping):
        pairs = ", ".join(f"{toml_key(name)} = {toml_value(each)}" for name, each in value.items())
        return f"{{ {pairs} }}" if pairs else "{}"
    if isinstance(value, list):
        return f"[{', '.join(map(toml_value, value))}]"
    return tomli_w.dumps({"_": value}).removeprefix("_ = ").removesuffix("\n")
