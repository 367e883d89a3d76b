"""Finds where an option was set: in source, a config file, the command or the environment.

Each answer is only a likely place. A trial then shows whether a change there takes effect.
"""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import libcst as cst
from libcst import matchers

from line_memprof.data.calls import Call
from line_memprof.editing import command
from line_memprof.editing.changes import Change, Replace, SetKey, SetKeyword, SetVariable, SetWords, as_code
from line_memprof.editing.configs import Config
from line_memprof.editing.source import Source

# Libraries have renamed these options, and take either name.
_OLD_NAMES = {
    "activation_checkpointing": "gradient_checkpointing",
    "activation_checkpointing_kwargs": "gradient_checkpointing_kwargs",
    "dtype": "torch_dtype",
    "max_length": "max_seq_length",
}
_POSITIONS = {("loader", "batch_size"): 1}  # of those that are often given without their names
_FILLED_BY_COMMANDS = (
    "training_arguments",
    "trl_model",
    "llama_factory_model",
    "llama_factory_data",
    "lightning_trainer",
    "serving_engine",
)
_MOST_HOPS = 3
_IS_LITERAL = (
    matchers.Integer()
    | matchers.Float()
    | matchers.SimpleString()
    | matchers.Name(matchers.MatchRegex("True|False|None"))
)


@dataclass(frozen=True)
class Options:
    words: Sequence[str]  # the command
    configs: list[Config]
    sources: list[Source]

    def places(self, call: Call, written: tuple[Source, cst.Call] | None, name: str, value: Any) -> list[Change]:
        """The changes that may each give a call that option, from the most likely. `written` is the call's source."""
        names, now = [name, _OLD_NAMES.get(name, name)], call.options.get(name, ...)
        in_call: list[Change] = []
        if written:
            source, node = written
            arguments = (source.argument(node, one, _POSITIONS.get((call.what, name))) for one in names)
            if given := next(filter(None, arguments), None):
                return [*self.behind(given, now, value), Replace(source, given, as_code(value))]
            in_call = [SetKeyword(source, node, name, as_code(value))]
            if not any(argument.star == "**" for argument in node.args):
                return in_call
        present = [*self._named(names, now, value), *self._named(names, ..., value), *self._in_source(names, value)]
        return list(
            dict.fromkeys([*present, *self._added(call, name, value), *in_call, *self._guessed(call, name, value)])
        )

    def wherever(self, names: list[str], now: Any, value: Any) -> list[Change]:
        """For an option that goes through no call that we know."""
        written = (
            change for change in self._in_source(names, value) if _is(change.source.code(change.node).strip("\"'"), now)
        )
        return [*self._named(names, now, value), *self._with_defaults(names, now, value), *written]

    def behind(self, expression: cst.BaseExpression, now: Any, value: Any) -> list[Change]:
        """The settings outside the source from which an expression, whose value is `now`, may get it."""
        if matchers.matches(expression, _IS_LITERAL):
            return []
        names, variables = self._names_behind(expression)
        unset = [SetVariable(name, _for_environment(value)) for name in variables if name not in os.environ]
        return [*self._named(names, now, value), *self._with_defaults(names, now, value), *unset]

    def switches_for(self, *functions: str) -> list[Change]:
        """The settings that are off, and that decide whether the user's own code calls one of these functions."""
        calls = [(source, call) for source in self.sources for name in functions for call in source.calls_of(name)]
        tests = [source.argument(call, "enabled") for source, call in calls]
        tests += [
            outer.test
            for source, call in calls
            for outer in source.ancestry(call)
            if isinstance(outer, cst.If | cst.IfExp) and outer.body in source.ancestry(call)
        ]
        return list(dict.fromkeys(change for test in filter(None, tests) for change in self.behind(test, False, True)))

    def _names_behind(self, expression: cst.BaseExpression) -> tuple[list[str], list[str]]:
        """Those in it, and in whatever is assigned to them. The second list has the environment's variables."""
        names: list[str] = []
        variables, expressions = [], [expression]
        for _ in range(_MOST_HOPS):
            codes = [cst.Module([]).code_for_node(one) for one in expressions]
            variables += re.findall(r"""(?:environ\[|environ\.get\(|getenv\()\s*["'](\w+)""", " ".join(codes))
            new = [
                name for code in codes for name in re.findall(r"[A-Za-z_]\w*(?![\w.(\[])", code) if name not in names
            ]
            names += new
            expressions = [found for source in self.sources for found in source.values_given(new)]
        return names, variables

    def _named(self, names: Collection[str], now: Any, value: Any) -> Iterator[Change]:
        """Those that have one of these names, and the value `now` unless that is `...`. What wins comes first."""
        flags = {flag for call in self._declarations(names) for flag in _flags_of(call)}
        for argument in reversed(list(command.arguments_in(self.words))):
            is_flag = argument.value is None and isinstance(value, bool) and argument.name.removeprefix("no_") in names
            is_named = argument.name in names or argument.lead + argument.key in flags
            if is_flag or (is_named and _is(argument.value, now)):
                yield argument.set_to(value)
        for variable in (spelling for name in names for spelling in (name, name.upper())):
            if _is(os.environ.get(variable), now):
                yield SetVariable(variable, _for_environment(value))
        for name in names:
            for config in reversed(self.configs):
                for key, text in config.entries.items():
                    if key[-1:] in ((name,), (name.replace("_", "-"),)) and (
                        _is(text, now) or (text is None and isinstance(value, dict))
                    ):
                        yield SetKey(config, key, json.dumps(value))

    def _in_source(self, names: list[str], value: Any) -> Iterator[Replace]:
        for source in self.sources:
            for given in source.values_given(names):
                if matchers.matches(given, _IS_LITERAL):
                    yield Replace(source, given, as_code(value))

    def _declarations(self, names: Collection[str]) -> list[cst.Call]:
        """argparse's and click's."""
        calls = (
            call for source in self.sources for name in ("add_argument", "option") for call in source.calls_of(name)
        )
        return [call for call in calls if any(flag.lstrip("-").replace("-", "_") in names for flag in _flags_of(call))]

    def _with_defaults(self, names: Collection[str], now: Any, value: Any) -> Iterator[Change]:
        """For options that the script declares, and that its command leaves out."""
        end = len(self.words)
        for call in self._declarations(names):
            code, flag = cst.Module([]).code_for_node(call), max(_flags_of(call), key=len)
            if "store_true" in code or "is_flag" in code or "BooleanOptionalAction" in code:
                yield from [SetWords(end, end, (flag,))] * (value is True)
            elif now is ... or re.search(rf"default\s*=\s*[\"']?{re.escape(str(now))}\b", code):
                yield SetWords(end, end, (flag, command.spelled(value)))

    def _added(self, call: Call, name: str, value: Any) -> Iterator[Change]:
        """Beside the call's other options: in the table that has most of them, or else on the command line."""
        accepted = call.options.get("accepts", "").split()
        tables = Counter(
            (config, key[:-1]) for config in self.configs for key in config.entries if key and key[-1] in accepted
        )
        for (config, table), _ in tables.most_common(1):
            yield SetKey(config, (*table, name), json.dumps(value))
        for argument in [one for one in command.arguments_in(self.words) if one.name in accepted][-1:]:
            yield from argument.neighbours(name, value)

    def _guessed(self, call: Call, name: str, value: Any) -> Iterator[Change]:
        """For a call that a library makes, where nothing shows how its options get there."""
        if call.is_direct or call.what not in _FILLED_BY_COMMANDS:
            return
        for config in self.configs:
            if any(os.path.realpath(word.rpartition("=")[2]) == config.path for word in self.words):
                yield from [SetKey(config, (name,), json.dumps(value))] * (call.what != "lightning_trainer")
        section, end = "trainer." * (call.what == "lightning_trainer"), len(self.words)
        flag = name.replace("_", "-") if call.what == "serving_engine" else name
        yield SetWords(end, end, (f"--{section}{flag}", command.spelled(value)))

    def of_launcher(self, name: str, value: Any, *flags: str) -> list[Change]:
        """For `accelerate launch`, whose own options come before the script. `flags` say it there, if not its name."""
        if "launch" not in self.words[:3]:
            return []
        at = self.words.index("launch") + 1
        tables = [config for config in self.configs if ("distributed_type",) in config.entries]
        added: list[Change] = [SetKey(config, (name,), json.dumps(value)) for config in tables]
        on_command = SetWords(at, at, flags or (f"--{name}", command.spelled(value)))
        return list(dict.fromkeys([*self._named([name], ..., value), *added, on_command]))


def _flags_of(declaration: cst.Call) -> list[str]:
    texts = (argument.value for argument in declaration.args if not argument.keyword)
    return [text.raw_value for text in texts if isinstance(text, cst.SimpleString) and text.raw_value.startswith("-")]


def _is(text: str | None, value: Any) -> bool:
    spellings = {"false": ("false", "0", "no", "off"), "none": ("none", "null", "~", "")}
    wanted = str(value).lower()
    return text is not None and (value is ... or text.lower() in spellings.get(wanted, (wanted,)))


def _for_environment(value: Any) -> str:
    return str(int(value) if isinstance(value, bool) else value)
