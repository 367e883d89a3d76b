"""A YAML, JSON or TOML file, whose values can be changed with its comments and layout left as they are."""

from __future__ import annotations

import codecs
import itertools
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tomlkit
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import CollectionNode, MappingNode, ScalarNode
from tomlkit.exceptions import TOMLKitError

Key = tuple[str | int, ...]  # from the outermost table inwards. A number is a place in a list

_LARGEST = 2**18  # a larger file holds data, and not options
_MOST_ENTRIES = 10_000  # YAML's aliases can repeat a table without end
_PLAIN_WORD = re.compile(r"(?!(?i:y|n|yes|no|on|off|true|false|null)$)[A-Za-z][\w.-]*")
_ANCHOR, _ALIAS = re.compile(r"(?:&\S+\s*)?"), re.compile(r"\*[^\s,\]}]+")


class Config:
    def __init__(self, path: str) -> None:
        self.path, self.content = path, Path(path).read_bytes()
        self._text = self.content.decode("utf-8-sig")
        self._is_toml = path.endswith(".toml")
        root = tomlkit.parse(self._text).unwrap() if self._is_toml else _composed(self._text)
        # Each value as it is spelled, in lower case. None stands for a table.
        self.entries = dict(itertools.islice(_entries(root, ()), _MOST_ENTRIES))

    def with_values(self, values: dict[Key, Any]) -> bytes:
        """A key that is missing is added to its table. A dictionary is merged into a table that is there."""
        text = self._text
        for key, value in values.items():
            is_merged = isinstance(value, dict) and self.entries.get(key, "") is None
            for inner, part in [((*key, name), value[name]) for name in value] if is_merged else [(key, value)]:
                text = _set_in_toml(text, inner, part) if self._is_toml else self._set_in_yaml(text, inner, part)
        return codecs.BOM_UTF8 * self.content.startswith(codecs.BOM_UTF8) + text.encode()

    def _set_in_yaml(self, text: str, key: Key, value: Any) -> str:
        """JSON is YAML too. Only the value's own characters change, since writing a tree back would indent it anew."""
        table = _composed(text)
        for step in key[:-1]:
            table = table.value[step] if isinstance(step, int) else _pair(table, step)[1]
        is_json = self.path.endswith(".json")
        name, old = _pair(table, key[-1]) or (None, None)
        is_quoted = is_json or getattr(old, "style", None) in ("'", '"')
        spelling = (
            value if isinstance(value, str) and _PLAIN_WORD.fullmatch(value) and not is_quoted else json.dumps(value)
        )
        if name is None:
            return _with_entry(text, table, f"{json.dumps(key[-1]) if is_json else key[-1]}: {spelling}")
        start, end = _span(text, name, old)
        return text[:start] + " " * (start == end) + spelling + text[end:]


def load(path: str) -> Config | None:
    try:
        return Config(path) if os.path.getsize(path) <= _LARGEST else None
    except (OSError, ValueError, RecursionError, YAMLError, TOMLKitError):  # the job may read it in some other way
        return None


def _composed(text: str) -> Any:
    """JSON may be indented with tabs, which YAML forbids."""
    return YAML(typ="safe", pure=True).compose(text.replace("\t", " "))


def _entries(node: Any, key: Key) -> Iterator[tuple[Key, str | None]]:
    if isinstance(node, MappingNode | dict):
        yield key, None
        pairs = node.items() if isinstance(node, dict) else ((name.value, part) for name, part in node.value)
        for name, part in pairs:
            yield from _entries(part, (*key, name)) if isinstance(name, str) and name != "<<" else ()
    elif isinstance(node, CollectionNode | list):
        for place, part in enumerate(node if isinstance(node, list) else node.value):
            yield from _entries(part, (*key, place))
    elif node is not None:
        yield key, str(node.value if isinstance(node, ScalarNode) else node).lower()


def _pair(table: MappingNode, name: str | int) -> Any:
    return next((pair for pair in reversed(table.value) if pair[0].value == name), None)


def _span(text: str, name: ScalarNode, value: Any) -> tuple[int, int]:
    """An alias has the node of what it stands for, which is earlier in the file. An anchor has to stay."""
    if value.start_mark.index < name.end_mark.index and (alias := _ALIAS.search(text, name.end_mark.index)):
        return alias.span()
    if isinstance(value, ScalarNode) and not value.value and not value.style:
        return (colon := text.index(":", name.end_mark.index) + 1), colon
    anchor = _ANCHOR.match(text, value.start_mark.index)
    assert anchor
    return anchor.end(), value.end_mark.index


def _end_of(text: str, node: Any) -> int:
    """A block's own end is at the next key, past any comments."""
    if not isinstance(node, CollectionNode) or node.flow_style:
        return int(node.end_mark.index)
    if not isinstance(node, MappingNode):
        return max(_end_of(text, node.value[-1]), int(node.start_mark.index))
    name, value = node.value[-1]
    is_block = isinstance(value, CollectionNode) and value.start_mark.index > name.end_mark.index
    return _end_of(text, value) if is_block else _span(text, name, value)[1]


def _with_entry(text: str, table: MappingNode, entry: str) -> str:
    if not table.value:
        return text[: table.end_mark.index - 1] + entry + text[table.end_mark.index - 1 :]
    newline, (name, value) = "\r\n" if "\r\n" in text else "\n", table.value[-1]
    lead = text[name.start_mark.index - name.start_mark.column : name.start_mark.index]
    if table.flow_style:
        at = _span(text, name, value)[1]
        return text[:at] + "," + (" " if lead.strip() else newline + lead) + entry + text[at:]
    rest_of_line = re.compile(r"[^\r\n]*").match(text, len(text[: _end_of(text, table)].rstrip()))
    assert rest_of_line
    return text[: rest_of_line.end()] + newline + " " * len(lead) + entry + text[rest_of_line.end() :]


def _set_in_toml(text: str, key: Key, value: Any) -> str:
    table: Any
    table = document = tomlkit.parse(text)
    for step in key[:-1]:
        table = table[step]
    table[key[-1]] = value
    changed = document.as_string()
    return re.sub(r"\r?\n", "\r\n", changed) if "\r\n" in text else changed
