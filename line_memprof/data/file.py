"""Saves and loads profiles. A file is the profile's JSON form."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from typing import IO, cast

from line_memprof.atomic import write_atomically
from line_memprof.data.profile import ProfileData
from line_memprof.data.schema import FORMAT_NAME, FORMAT_VERSION, Document
from line_memprof.errors import ProfileFileError

LARGEST_FILE = 256 * 10**6
TOO_DENSE = "it holds millions of lists or dictionaries, and the limit is one for every 4 bytes"
_ENTRIES_IN_A_PIECE = 200


def save(profile: ProfileData, path: str | os.PathLike[str]) -> None:
    write_atomically(path, [piece.encode() for piece in _in_pieces(profile.document)])


def _in_pieces(document: Document) -> Iterator[str]:
    """The encoder keeps the GIL until it is done, and takes several times the memory of its text."""
    encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
    for number, (key, value) in enumerate(document.items()):
        yield f"{',' if number else '{'}{encode(key)}:"
        if isinstance(value, list) and value:
            for start in range(0, len(value), _ENTRIES_IN_A_PIECE):
                yield ("," if start else "[") + encode(value[start : start + _ENTRIES_IN_A_PIECE])[1:-1]
            yield "]"
        else:
            yield encode(value)
    yield "}\n"


def is_too_dense(containers: int, size: int) -> bool:
    """An empty list takes three bytes of a file at most, and about 60 of memory. Real files have far fewer."""
    return containers > 5 * 10**6 and size < 4 * containers


def read(stream: IO[bytes], path: str | os.PathLike[str]) -> Document:
    from line_memprof.data.validation import is_sound  # so that a program which only saves does not import msgspec

    content = stream.read(LARGEST_FILE + 1)
    remedy = "Profile less code, with -p or -l."
    if len(content) > LARGEST_FILE:
        raise ProfileFileError(f"{path} is too large: the limit is {LARGEST_FILE // 10**6} MB for a profile. {remedy}")
    if is_too_dense(content.count(b"{") + content.count(b"["), len(content)):
        raise ProfileFileError(f"{path} is too large: {TOO_DENSE}. {remedy}")
    damaged = ProfileFileError(
        f"{path} is a truncated or damaged profile. Copy it again, or profile the program again."
    )
    foreign = ProfileFileError(f"{path} is not a line_memprof profile. Give a file saved by `memprof` or `dump_stats`.")
    try:
        document = json.loads(content)
    except (ValueError, RecursionError):
        opening = f'{{"format":"{FORMAT_NAME}"'.encode()
        raise (damaged if opening.startswith(b"".join(content[:64].split())[: len(opening)]) else foreign) from None
    if not isinstance(document, dict) or document.get("format") != FORMAT_NAME:
        raise foreign
    version = document.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ProfileFileError(
            f"{path} has format version {version}, which is newer than this release reads ({FORMAT_VERSION}). "
            "Upgrade line_memprof."
        )
    if version != FORMAT_VERSION or not is_sound(document):
        raise damaged
    return cast("Document", document)
