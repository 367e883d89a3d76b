"""Reads parts of a file on a model hub, through huggingface_hub's own session, with its proxies and retries."""

from __future__ import annotations

import importlib
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar
from urllib.parse import urlparse

T = TypeVar("T")

_CHUNK = 1 << 16
_RETRIES, _SECONDS_BETWEEN_TRIES = 5, 1  # as in huggingface_hub's own downloads


class NoRangesError(Exception):
    """The server answered with something other than the bytes that were asked for."""


class RemoteFile:
    def __init__(self, url: str, headers: Mapping[str, str], size: int) -> None:
        self.size = size
        self._url, self._headers = url, {name.lower(): value for name, value in headers.items()}
        self._utils = importlib.import_module("huggingface_hub.utils")
        self._is_httpx = hasattr(self._utils, "http_stream_backoff")  # before 1.0, huggingface_hub used requests

    def skip_redirects_of(self, endpoint: str) -> None:
        """If the address is still the hub's own, asks once where the file is stored, to spare the user's rate limit.

        The hub signs a redirect for the Range of the request that got it, and for any range if that had none.
        """
        if urlparse(self._url).netloc != urlparse(endpoint).netloc:
            return
        describe = importlib.import_module("huggingface_hub.file_download").get_hf_file_metadata
        location = self._with_retries(lambda: describe(self._url, headers={**self._headers, "Accept": "*/*"})).location
        if urlparse(location).netloc != urlparse(self._url).netloc:
            self._headers.pop("authorization", None)  # the token is for the hub alone
        self._url = location

    def read(self, begin: int, end: int) -> bytes:
        return self._with_retries(lambda: self._read_once(begin, end))

    def _with_retries(self, request: Callable[[], T]) -> T:
        """huggingface_hub's session tries a request again only until its answer has begun."""
        if self._is_httpx:
            dropped = [sys.modules[name].TransportError for name in ("httpx", "httpx2") if name in sys.modules]
        else:
            errors = sys.modules["requests"].exceptions
            dropped = [errors.ConnectionError, errors.ChunkedEncodingError, errors.ReadTimeout]
        for _ in range(_RETRIES):
            try:
                return request()
            except (ConnectionError, *dropped):
                time.sleep(_SECONDS_BETWEEN_TRIES)
        return request()

    def _read_once(self, begin: int, end: int) -> bytes:
        options: dict[str, Any] = {
            "headers": {**self._headers, "range": f"bytes={begin}-{end - 1}", "accept-encoding": "identity"},
            "timeout": importlib.import_module("huggingface_hub.constants").HF_HUB_DOWNLOAD_TIMEOUT,
            "retry_on_exceptions": (),
        }
        # It is streamed, so that an answer with the whole file in it can be dropped unread.
        with (
            self._utils.http_stream_backoff("GET", self._url, **options)
            if self._is_httpx
            else self._utils.http_backoff("GET", self._url, stream=True, **options)
        ) as response:
            self._utils.hf_raise_for_status(response)
            if response.headers.get("content-range") != f"bytes {begin}-{end - 1}/{self.size}":
                raise NoRangesError
            data = b"".join((response.iter_bytes if self._is_httpx else response.iter_content)(_CHUNK))
        if len(data) != end - begin:
            raise ConnectionError(f"The hub sent {len(data)} bytes of a file of weights, where {end - begin} were due.")
        return data
