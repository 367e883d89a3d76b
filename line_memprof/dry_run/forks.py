"""How a process asks the fork server to run Python in its place: see cli/fork_server.py."""

from __future__ import annotations

import json
import os
import socket
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from line_memprof.real_files import socket_address

SERVER_VARIABLE = "LINE_MEMPROF_DRY_RUN_FORKS"  # in a forked trial: its socket's folder, and its `sys.prefix`
SOCKET = "forks"


@dataclass(frozen=True)
class Request:
    arguments: list[str]  # those of `memprof`, or with an `import_path` a script and its own
    environment: dict[str, str]  # a script's whole one, or what a trial has beyond the server's
    folder: str
    import_path: list[str] | None = None


def connect(server_folder: str | os.PathLike[str]) -> socket.socket:
    with socket.socket(socket.AF_UNIX) as connection, socket_address(server_folder, SOCKET) as address:
        connection.connect(address)
        return connection.dup()


def start(server_folder: str | os.PathLike[str], request: Request, streams: Sequence[int]) -> socket.socket:
    """The forked process is killed if this connection closes."""
    connection = connect(server_folder)
    socket.send_fds(connection, [b" "], streams)
    connection.sendall(json.dumps(asdict(request)).encode() + b"\n")
    return connection


def wait(connection: socket.socket) -> int | None:
    """The status as `subprocess` gives it, or None if the server has ended."""
    with connection:
        status = connection.recv(64)
    return int(status) if status else None


def receive(connection: socket.socket) -> Request:
    """In the server's child. The asking process's streams become its own."""
    for number, stream in enumerate(socket.recv_fds(connection, 1, 3)[1]):
        os.dup2(stream, number)
        os.close(stream)
    with connection.makefile("rb") as lines:
        return Request(**json.loads(lines.readline()))
