"""Fills templates. Every value is escaped, and characters that would reorder or hide text are spelt out."""

from __future__ import annotations

import re
from functools import cache
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from line_memprof.data.places import short_path, short_place
from line_memprof.sizes import readable
from line_memprof.terminal import inert
from line_memprof.version import __version__


def render(template: str, **values: Any) -> str:
    """ASCII, so that it reads the same whatever encoding a pipe or a server claims for it."""
    return _environment().get_template(template).render(values).encode("ascii", "xmlcharrefreplace").decode()


def _assets(*names: str) -> Markup:
    folder = resources.files(__package__) / "assets"
    return Markup("\n".join((folder / name).read_text(encoding="ascii") for name in names))


def _prose(text: str) -> Markup:
    """Messages put names between backquotes."""
    pieces = re.split("`([^`]+)`", inert(text))
    return Markup().join(Markup("<code>{}</code>").format(one) if at % 2 else one for at, one in enumerate(pieces))


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: inert(value) if type(value) is str else value,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.globals.update(assets=_assets, version=__version__)
    environment.filters.update(prose=_prose, readable=readable, short_path=short_path, short_place=short_place)
    return environment
