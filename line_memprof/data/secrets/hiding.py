"""Finds the secrets in plain text, in Python's source and in a command, and puts a placeholder in their place."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterable, Sequence

from line_memprof.data.secrets import recognizing

HIDDEN = "<hidden>"

# These are quick tests, which spare nearly all text the searches below.
_MENTIONS_CREDENTIAL = re.compile("(?=[PpSsTtKkCcAaLl])(?i:pass|pwd|secret|token(?!iz|s)|key(?!s)|cred|auth|login|sig)")
_MAY_HOLD_SECRET = re.compile(r"[\w-]{16}|://|Bearer|Basic|PRIVATE")

# In text: `--name value`, `name=value`, `"name": "value"`, and `name: value` unless that is a plain word of prose.
_VALUE_IN_TEXT = re.compile(
    r"""\w*(?P<between>\\?["']?[ ]*[=:][ ]*|[ ]+)
    (?:\\?(?P<quote>["'])(?P<quoted>.*?)\\?(?P=quote)|(?P<bare>[^\s"'&;,()\\`]+)(?![^\s"'&;,)\\`]))""",
    re.VERBOSE,
)
_COMMENT_OR_STRING = re.compile(
    r"""\#[^\n]*|(?P<quote>'''|\"\"\")(?:\\.|[^\\])*?(?P=quote)|(?P<short>['"])(?:\\.|[^\\\n])*?(?P=short)""", re.DOTALL
)
# The code that leads up to a string, and gives it a name.
_NAMINGS = [
    re.compile(rf"{pattern}\s*\(?\s*[bfru]{{0,2}}\Z")
    for pattern in (
        r"""\b(\w+)["']?\]?(?:\s*:[\w .|\[\]]+)?\s*=""",  # name = , name: str = , settings["name"] =
        r"""["']([\w.-]+)["']\s*:""",  # in a dictionary
        r"""["'](--[\w-]+|[A-Z][A-Z0-9_]+)["']\s*,""",  # in a list of arguments, or os.getenv("NAME", default)
        r"""["'](--[\w-]+)["'][^()]*\bdefault\s*=""",  # for argparse or click
        r"""\b(\w+)\s*=[^\n=]*(?:\bor|\bget(?:env)?\([^(),]+,|\bSecretStr|\bField\(default=)""",  # a default
    )
]
_USER_THEN_PASSWORD = re.compile(r"(?:[aA]uth\s*=?\s*|\blogin)\([^(),]+,\s*\Z")
_ANOTHER_NAME = re.compile(r"--?[a-z][\w-]*|[A-Z]+(?:_[A-Z0-9]+)+")
_LONGEST_NAMING = 200
_CONFIG_ENTRY = re.compile(r"""(?P<lead>[\s-]*["']?(?P<name>\w[\w.-]*)["']?\s*[=:]\s*)(?P<value>.*)""")
_TOML_TABLE = re.compile(r"\s*\[+([\w.-]+)\]+\s*")
_OPENINGS = ("", "|", ">", "{", "[")  # of a value that goes on in the next lines


def _names_secrets(name: str) -> bool:
    return any(recognizing.is_credential(one, "a1-b2-c3-d4") for one in (name, name.removesuffix("s")))


class Hider:
    """A value that the environment or the command names as a credential is hidden wherever else it appears too."""

    def __init__(self, command: Sequence[str] = ()) -> None:
        named = [*os.environ.items(), *(pair for pair in _named_arguments(command) if pair[0])]
        # A short or plain word is also likely to appear for some other reason.
        distinctive = {value for name, value in named if len(value) >= 8 and not value.isalpha()}
        values = {value for name, value in named if value in distinctive and recognizing.is_credential(name, value)}
        self._known_values = sorted(values, key=len, reverse=True)

    def in_command(self, words: Sequence[str]) -> list[str]:
        hidden: list[str] = []
        for word, (name, value) in zip(words, _named_arguments(words), strict=True):
            if hidden[-1:] == ["-c"]:
                hidden.append(self._in_code(word))
            else:
                hidden.append(word.removesuffix(value) + self._in_value(name, value))
        return hidden

    def in_source(self, lines: list[str]) -> list[str]:
        """Only strings and comments change, and each line keeps its place. With no secret, it is the same list."""
        source = "\n".join(lines)
        hidden_until = -1  # the end of the last string that was hidden whole

        def hide(found: re.Match[str]) -> str:
            nonlocal hidden_until
            if not (quote := found["quote"] or found["short"]):
                return self.in_text(found[0])
            value, before = (
                found[0][len(quote) : -len(quote)],
                source[max(found.start() - _LONGEST_NAMING, 0) : found.start()],
            )
            continues_secret = hidden_until >= 0 and re.fullmatch(r"[\s\\+]*", source[hidden_until : found.start()])
            is_named = _MENTIONS_CREDENTIAL.search(before) or recognizing.LONG_WORD.search(value)
            name = "password" if continues_secret else _name_given_by(before, value) if is_named else ""
            if name and recognizing.is_credential(name, value):
                hidden_until = found.end()
            return quote + self._in_value(name, value) + quote

        hidden = _COMMENT_OR_STRING.sub(hide, source)
        if hidden == source:
            return lines
        pieces = iter(hidden.split("\n"))
        return ["\n".join(next(pieces) for _ in line.split("\n")) for line in lines]

    def in_config(self, lines: list[str]) -> list[str]:
        """For YAML, JSON and TOML. All that lies below a key which names a credential is hidden too."""
        hidden, depth_of_secret, is_in_secret_table = [], None, False
        for line in self.in_text("\n".join(lines)).split("\n"):
            depth, entry = len(line) - len(line.lstrip()), _CONFIG_ENTRY.fullmatch(line)
            if line.strip() and depth_of_secret is not None and depth <= depth_of_secret:
                depth_of_secret = None
            if table := _TOML_TABLE.fullmatch(line):
                is_in_secret_table = _names_secrets(table[1])
            elif line.strip() and (depth_of_secret is not None or is_in_secret_table):
                line = (entry["lead"] if entry and entry["value"] else line[:depth]) + HIDDEN
            elif entry and entry["value"].rstrip("+-") in _OPENINGS:
                depth_of_secret = depth if _names_secrets(entry["name"]) else None
            elif entry and recognizing.is_credential(entry["name"], entry["value"].partition(" #")[0].strip("\"', ")):
                line = entry["lead"] + HIDDEN
            hidden.append(line)
        return hidden

    def in_text(self, text: str, *, is_identifier: bool = False) -> str:
        for value in self._known_values:
            text = text.replace(value, _placeholder(value))
        spans = list(_named_secrets(text))
        if _MAY_HOLD_SECRET.search(text):
            spans += [found.span() for found in recognizing.KNOWN_FORMATS.finditer(text)]
            spans += [found.span(1) for pattern in recognizing.SECRETS_IN_CONTEXT for found in pattern.finditer(text)]
            spans += [] if is_identifier else _random_words(text)
        return _without(text, spans)

    def _in_code(self, code: str) -> str:
        """What follows -c is Python's source, unless it is for a shell or is some other option's value."""
        try:
            ast.parse(code)
        except (SyntaxError, ValueError):
            return self.in_text(code)
        return "\n".join(self.in_source(code.split("\n")))

    def _in_value(self, name: str, value: str) -> str:
        if name and recognizing.is_credential(name, value):
            return _placeholder(value)
        return self.in_text(value, is_identifier=bool(name) and recognizing.names_an_identifier(name))


def _placeholder(secret: str) -> str:
    return "\n".join(HIDDEN if line.strip() else line for line in secret.split("\n"))


def _without(text: str, spans: list[tuple[int, int]]) -> str:
    pieces, done = [], 0
    for begin, end in sorted(spans):
        if begin >= done:
            pieces += [text[done:begin], _placeholder(text[begin:end])]
        else:  # it overlaps the last one
            pieces.append("\n" * text.count("\n", done, end))
        done = max(done, end)
    return "".join(pieces) + text[done:]


def _named_arguments(words: Sequence[str]) -> Iterable[tuple[str, str]]:
    """For each word, the option or setting whose value it holds, and that value."""
    for previous, word in zip(["", *words], words, strict=False):
        setting = re.fullmatch(r"([+\w./-]+)=(.*)", word, re.DOTALL)
        follows_option = previous.startswith("-") and "=" not in previous and not word.startswith("--")
        if follows_option and (not setting or recognizing.is_credential(previous, word)):
            yield previous, word
        else:
            yield (setting[1], setting[2]) if setting else ("", word)


def _name_given_by(code: str, value: str) -> str:
    if _USER_THEN_PASSWORD.search(code):
        return "password"
    names = [found[1] for naming in _NAMINGS if (found := naming.search(code))]
    if _ANOTHER_NAME.fullmatch(value):  # as in add_argument("--token", "-t"), or a list of variables
        return ""
    return next((name for name in names if recognizing.is_credential(name, value)), names[0] if names else "")


def _name_ending_at(text: str, end: int) -> str:
    backwards = text[max(end - _LONGEST_NAMING, 0) : end][::-1]
    return re.split(r"[^\w.-]", backwards, maxsplit=1)[0][::-1]


def _named_secrets(text: str) -> Iterable[tuple[int, int]]:
    for mention in _MENTIONS_CREDENTIAL.finditer(text):
        if not (found := _VALUE_IN_TEXT.match(text, mention.end())):
            continue
        name, value = _name_ending_at(text, found.start("between")), "quoted" if found["quote"] else "bare"
        if found["between"].isspace():
            is_setting = name.startswith("--") and not found[value].startswith("-")
        else:
            is_setting = value == "quoted" or "=" in found["between"] or not found[value].rstrip(".").isalpha()
        if is_setting and recognizing.is_credential(name, found[value]):
            yield found.span(value)


def _random_words(text: str) -> Iterable[tuple[int, int]]:
    for found in recognizing.LONG_WORD.finditer(text):
        before = text[max(found.start() - _LONGEST_NAMING, 0) : found.start()]
        is_hash_in_path = before.endswith(("/", "@")) and re.fullmatch("[0-9a-f]+", found[0])
        is_identifier = recognizing.names_an_identifier(_name_ending_at(before, len(before.rstrip("\"' =:"))))
        if recognizing.looks_random(found[0]) and not (is_hash_in_path or is_identifier):
            yield found.span()
