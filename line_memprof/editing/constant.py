"""What `fit --vary` varies: a script's constant, or a key of a config file that the job reads."""

from __future__ import annotations

import difflib
import os
from collections.abc import Iterator, Sequence

import libcst as cst

from line_memprof.data.places import short_path
from line_memprof.editing import command, configs
from line_memprof.editing.changes import Change, Replace, SetKey
from line_memprof.editing.source import Source
from line_memprof.errors import MemprofError, did_you_mean


class Constant:
    """A whole number that a script assigns outside its functions and classes."""

    def __init__(self, path: str, name: str) -> None:
        try:
            self._source = Source(os.path.realpath(path))
        except (SyntaxError, ValueError, cst.ParserSyntaxError) as error:
            raise MemprofError(f"Cannot read {path} as Python: {str(error).splitlines()[0]}") from None
        assigned = list(_assignments(self._source.module))
        self.names = [target for target, _ in assigned]
        self._values = [value for target, value in assigned if target == name]
        # Finding that no config file has it either would take a run, so a plain slip is refused at once.
        looks_like_constant = name.isupper() and name.isidentifier()
        if looks_like_constant and not self._values and difflib.get_close_matches(name, self.names):
            raise MemprofError(f"{path} assigns no {name} outside its functions. {did_you_mean(name, self.names)}")
        self.usual = next((one.evaluated_value for one in self._values[-1:] if isinstance(one, cst.Integer)), None)

    def set_to(self, value: int) -> list[Change]:
        """Every line keeps its number."""
        breaks = {node: "\n" * self._source.code(node).count("\n") for node in self._values}
        return [
            Replace(self._source, node, f"({value}{lines})" if lines else str(value)) for node, lines in breaks.items()
        ]


class ConfigKey:
    """It is changed in each file that has it, and on the command line, so whichever of those wins has the value."""

    def __init__(self, name: str, paths: Sequence[str], words: Sequence[str], constants: Sequence[str]) -> None:
        entries = [(config, key) for config in filter(None, map(configs.load, paths)) for key in config.entries if key]
        dotted = {(config, key): ".".join(map(str, key)) for config, key in entries if config.entries[key] is not None}
        # Hydra puts the file `data/small.yaml` under the key `data`.
        grouped = {(config, key): f"{config.path.split(os.sep)[-2]}.{own}" for (config, key), own in dotted.items()}
        self._keys = [entry for entry in dotted if name in (dotted[entry], grouped[entry])]
        self._keys = self._keys or [entry for entry in dotted if dotted[entry].endswith(f".{name}")]
        meant = sorted({dotted[entry] for entry in self._keys if name not in (dotted[entry], grouped[entry])})
        if len(meant) > 1:
            raise MemprofError(f"{name} could be {' or '.join(meant)}. Give --vary the whole key.")
        if not self._keys:
            read = ", ".join(dict.fromkeys(short_path(config.path) for config, _ in entries)) or "none"
            raise MemprofError(
                f"The job has no {name}, as a constant outside its script's functions or in the config files that it "
                f"reads ({read}). {did_you_mean(name, [*constants, *dotted.values()])} "
                "To vary an argument, put {} in its place."
            )
        spellings = {name, *(dotted[entry] for entry in self._keys)}
        self._arguments = [one for one in command.arguments_in(words) if one.key.replace("-", "_") in spellings]
        texts = [*(config.entries[key] for config, key in self._keys), *(one.value for one in self._arguments)]
        self.usual = int(text) if (text := texts[-1] or "").isdecimal() else None

    def set_to(self, value: int) -> list[Change]:
        in_files = [SetKey(config, key, str(value)) for config, key in self._keys]
        return [*in_files, *(argument.set_to(value) for argument in self._arguments)]


def _assignments(node: cst.CSTNode) -> Iterator[tuple[str, cst.BaseExpression]]:
    if isinstance(node, cst.Assign | cst.AnnAssign) and node.value is not None:
        for target in [one.target for one in node.targets] if isinstance(node, cst.Assign) else [node.target]:
            yield from _pairs(target, node.value)
    elif not isinstance(node, cst.FunctionDef | cst.ClassDef | cst.BaseExpression):
        for child in node.children:
            yield from _assignments(child)


def _pairs(target: cst.BaseExpression, value: cst.BaseExpression) -> Iterator[tuple[str, cst.BaseExpression]]:
    if isinstance(target, cst.Name):
        yield target.value, value
    elif isinstance(target, cst.Tuple) and isinstance(value, cst.Tuple) and len(target.elements) == len(value.elements):
        for part, its_value in zip(target.elements, value.elements, strict=True):
            yield from _pairs(part.value, its_value.value)
