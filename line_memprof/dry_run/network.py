"""Lets downloads through the guard, which refuses every connection to a server outside the run.

A download is an HTTP request that only reads. Python's HTTP clients are wrapped to tell which requests are such, and
while one of those connects, the gate in csrc/dry_run/guard/network.cpp is open for its thread. A client that is not
wrapped finds the gate closed, so it can send nothing.
"""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any

from line_memprof import patches
from line_memprof.dry_run import runtime

Original = Callable[..., Any]

# The servers, as host:port, of the downloads that the running thread or task is inside of.
_downloading_from: ContextVar[tuple[str, ...]] = ContextVar("downloading_from", default=())
_only_reads = ContextVar("only_reads", default=False)
# A client keeps its connections for its next requests, which the guard would then not see.
_servers_outside: set[str] = set()


def install() -> None:
    patches.SOCKET.wrap(_connect)
    patches.HTTP_CLIENT.wrap(_http_client_request)
    patches.AIOHTTP.wrap(_aiohttp_request)
    patches.HUB_READS_BY_POST.wrap(_read_by_post)
    for patch in patches.URLLIB3:
        patch.wrap(_urllib3_request)
    for patch in patches.HTTPCORE:
        patch.wrap(functools.partial(_httpcore_request, patch.module))
    for patch in patches.ASYNC_HTTPCORE:
        patch.wrap(functools.partial(_async_httpcore_request, patch.module))


def _connect(connect: Original, *args: Any) -> Any:
    if not (servers := _downloading_from.get()):
        return connect(*args)
    runtime().line_memprof_open_gate()
    try:
        return connect(*args)
    finally:
        if runtime().line_memprof_close_gate():
            _servers_outside.update(servers)


def _is_download(method: str | bytes, headers: Iterable[Any]) -> bool:
    """It has no body, and does not turn its connection into a WebSocket."""
    values = {os.fsdecode(name).lower(): os.fsdecode(value).strip() for name, value in headers}
    sends = values.get("content-length", "0") != "0" or "transfer-encoding" in values or "upgrade" in values
    return os.fsdecode(method).upper() in ("GET", "HEAD") and not sends


@contextlib.contextmanager
def _request(server: str, is_download: bool, error: Callable[[OSError], Exception] | None = None) -> Iterator[None]:
    """`error` makes the exception that this client raises for a refused connection, if that is no OSError."""
    is_download = is_download or _only_reads.get()
    if not is_download and server in _servers_outside:
        runtime().line_memprof_note_refusal(server.encode())
        refusal = ConnectionRefusedError(errno.ECONNREFUSED, os.strerror(errno.ECONNREFUSED))
        raise error(refusal) if error else refusal
    before = _downloading_from.set((*_downloading_from.get(), server) if is_download else ())
    try:
        yield
    finally:
        _downloading_from.reset(before)


def _read_by_post(read: Original, *args: Any, **kwargs: Any) -> Any:
    before = _only_reads.set(True)
    try:
        return read(*args, **kwargs)
    finally:
        _only_reads.reset(before)


def _http_client_request(send: Original, connection: Any, *args: Any, **kwargs: Any) -> Any:
    first_line, *header_lines = connection._buffer or [b""]
    is_download = _is_download(first_line.partition(b" ")[0], (line.partition(b":")[::2] for line in header_lines))
    try:
        with _request(f"{connection.host}:{connection.port}", is_download):
            return send(connection, *args, **kwargs)
    finally:
        connection._buffer.clear()  # a refused request's lines would otherwise begin the next one


def _urllib3_request(send: Original, pool: Any, method: str, *args: Any, **kwargs: Any) -> Any:
    """For HTTPS it connects before it uses http.client, which then sees the headers."""
    with _request(f"{pool.host}:{pool.port}", _is_download(method, ())):
        return send(pool, method, *args, **kwargs)


def _as_httpcore(package: str, request: Any) -> contextlib.AbstractContextManager[None]:
    origin, is_download = request.url.origin, _is_download(request.method, request.headers)
    return _request(f"{origin.host.decode()}:{origin.port}", is_download, sys.modules[package].ConnectError)


def _httpcore_request(package: str, send: Original, pool: Any, request: Any) -> Any:
    with _as_httpcore(package, request):
        return send(pool, request)


async def _async_httpcore_request(package: str, send: Original, pool: Any, request: Any) -> Any:
    with _as_httpcore(package, request):
        return await send(pool, request)


async def _aiohttp_request(connect: Original, connector: Any, req: Any, *args: Any, **kwargs: Any) -> Any:
    with _request(f"{req.url.host}:{req.url.port}", _is_download(req.method, req.headers.items())):
        return await connect(connector, req, *args, **kwargs)
