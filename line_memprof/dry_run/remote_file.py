"""Reads parts of a file on a model hub, through huggingface_hub's own session, with its proxies and retries."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from typing import Any

_CHUNK = 1 << 16


class NoRangesError(Exception):
    """The server answered with something other than the bytes that were asked for."""


class RemoteFile:
    def __init__(self, url: str, headers: Mapping[str, str], size: int) -> None:
        self.size = size
        self._address = url, {name.lower(): value for name, value in headers.items()}

    def read(self, begin: int, end: int) -> bytes:
        utils = importlib.import_module("huggingface_hub.utils")
        url, headers = self._address
        options: dict[str, Any] = {
            "headers": {**headers, "range": f"bytes={begin}-{end - 1}", "accept-encoding": "identity"},
            "timeout": importlib.import_module("huggingface_hub.constants").HF_HUB_DOWNLOAD_TIMEOUT,
        }
        # It is streamed, so that an answer with the whole file in it can be dropped unread.
        is_httpx = hasattr(utils, "http_stream_backoff")  # before 1.0, huggingface_hub used requests
        with (
            utils.http_stream_backoff("GET", url, **options)
            if is_httpx
            else utils.http_backoff("GET", url, stream=True, **options)
        ) as response:
            utils.hf_raise_for_status(response)
            if response.headers.get("content-range") != f"bytes {begin}-{end - 1}/{self.size}":
                raise NoRangesError
            data = b"".join((response.iter_bytes if is_httpx else response.iter_content)(_CHUNK))
            # Later requests skip the hub's redirect, which counts against the user's rate limit. These are the headers
            # that the session sent there, so the token is not among them if it led to another host.
            self._address = str(response.url), {name.lower(): value for name, value in response.request.headers.items()}
        if len(data) != end - begin:
            raise OSError(f"The hub sent {len(data)} bytes of a file of weights, where {end - begin} were due.")
        return data
