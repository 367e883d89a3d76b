"""Hides what looks like a key or a token, in source that is saved only so that an edit to it can be shown."""

from __future__ import annotations

import re
import zlib

_KEY = re.compile(r"(?<![\w+/=-])(?=[\w+/=-]*\d)[\w+/=-]{20,}")
_PASSWORD_IN_ADDRESS = re.compile(r"(?<=://)[^\s/@<]+(?=@)")


def masked(line: str) -> str:
    """A checksum stands in, so that a change still shows."""

    def checksum(found: re.Match[str]) -> str:
        return f"<hidden {zlib.crc32(found[0].encode(errors='replace')) % 2**16:04x}>"

    return _KEY.sub(checksum, _PASSWORD_IN_ADDRESS.sub(checksum, line))
