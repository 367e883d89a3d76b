"""The options on a job's command line, as argparse, LightningCLI, Hydra and OmegaConf spell them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from line_memprof.editing.changes import SetWords

_OPTION = re.compile(r"(?P<lead>--?|\+{0,2})(?P<key>[A-Za-z_][\w.-]*)(?:=(?P<value>.*))?", re.DOTALL)


@dataclass(frozen=True)
class Argument:
    start: int  # these two are places among the command's words
    stop: int
    lead: str  # its dashes, or Hydra's plus signs
    key: str
    value: str | None  # None for a flag

    @property
    def name(self) -> str:
        return self.key.rpartition(".")[2].replace("-", "_")

    def set_to(self, value: Any) -> SetWords:
        if self.value is None:  # the flag turns the option off, or else on
            words = (self.lead + re.sub(r"^no[-_]", "", self.key),) * bool(value)
        elif self.stop == self.start + 1:
            words = (f"{self.lead}{self.key}={spelled(value)}",)
        else:
            words = self.lead + self.key, spelled(value)
        return SetWords(self.start, self.stop, words)

    def neighbours(self, name: str, value: Any) -> list[SetWords]:
        """The ways to add another option of the same section. Hydra wants a plus sign for a key that is new."""
        section = self.key.removesuffix(self.key.rpartition(".")[2])
        if self.lead.startswith("-"):
            name = name.replace("_", "-") if "-" in self.key else name
            return [SetWords(self.stop, self.stop, (f"--{section}{name}", spelled(value)))]
        return [SetWords(self.stop, self.stop, (f"{lead}{section}{name}={spelled(value)}",)) for lead in ("", "++")]


def spelled(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def arguments_in(words: Sequence[str]) -> Iterator[Argument]:
    for at, word in enumerate(words):
        found = _OPTION.fullmatch(word) if at else None
        if found and found["value"] is not None:
            yield Argument(at, at + 1, found["lead"], found["key"], found["value"])
        elif found and found["lead"].startswith("-"):
            value = next((one for one in words[at + 1 : at + 2] if not re.match(r"--?[A-Za-z]", one)), None)
            value = None if value and value.endswith(".py") else value
            yield Argument(at, at + 1 + (value is not None), found["lead"], found["key"], value)
