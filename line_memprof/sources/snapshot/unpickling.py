"""Opens a snapshot that anyone may have sent. It is plain lists and dictionaries, so nothing in it is ever run."""

from __future__ import annotations

import contextlib
import gzip
import io
import os
import pickle
import tempfile
import zlib
from collections.abc import Iterator
from typing import IO, Any, NoReturn

from line_memprof.data.file import TOO_DENSE, is_too_dense
from line_memprof.errors import ProfileFileError

LARGEST_SNAPSHOT = 2 * 10**9
_OVER_THE_LIMIT = f"the limit is {LARGEST_SNAPSHOT // 10**9} GB for a snapshot, once it is unpacked"
_CHUNK = 1 << 20
_STRIDE = 61  # containers are counted among these bytes only, which is much quicker
_NEVER_FILLS_MEMORY = 10**6
_CONTAINERS = pickle.EMPTY_DICT + pickle.EMPTY_LIST + pickle.EMPTY_SET + pickle.TUPLE1 + pickle.TUPLE2 + pickle.TUPLE3
_MAKE_NO_CONTAINER = bytes(set(range(256)) - set(_CONTAINERS))


class _NeedsCode(Exception):
    pass


class _PlainDataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise _NeedsCode(f"{module}.{name}")


def not_a_snapshot(path: str) -> ProfileFileError:
    return ProfileFileError(
        f"{path} is not a line_memprof profile, nor one of torch's memory snapshots. "
        "Give a file saved by `memprof`, `dump_stats` or `torch.cuda.memory._dump_snapshot`."
    )


def damaged(path: str) -> ProfileFileError:
    return ProfileFileError(f"{path} is a truncated or damaged snapshot. Copy it again, or save it again.")


def too_large(path: str, why: str) -> ProfileFileError:
    return ProfileFileError(
        f"{path} is too large: {why}. Record it again with a lower max_entries, or with stacks='python'."
    )


def unpickle(stream: io.BufferedReader, path: str) -> Any:
    try:
        with _content_of(stream, path) as content:
            size = _checked_size(content, stream, path)
            content.seek(0)
            try:
                return _PlainDataOnly(content).load()
            except MemoryError:
                if size < _NEVER_FILLS_MEMORY:  # so one of the lengths in it is wrong
                    raise damaged(path) from None
                raise
    except _NeedsCode as error:
        raise ProfileFileError(
            f"{path} is a pickle that needs {str(error)!r:.100} to open, and a snapshot needs no code. "
            "Nothing in it was run. Give a file saved by `torch.cuda.memory._dump_snapshot`."
        ) from None
    except ProfileFileError:
        raise
    except (pickle.UnpicklingError, gzip.BadGzipFile, zlib.error, EOFError, ValueError, *_FROM_BAD_OPCODES):
        raise damaged(path) from None


_FROM_BAD_OPCODES = (TypeError, AttributeError, LookupError, OverflowError, RecursionError)


@contextlib.contextmanager
def _content_of(stream: io.BufferedReader, path: str) -> Iterator[IO[bytes]]:
    """The pickle, in a form that can be read twice without holding it in memory."""
    if os.fstat(stream.fileno()).st_size > LARGEST_SNAPSHOT:
        raise too_large(path, _OVER_THE_LIMIT)
    with contextlib.ExitStack() as opened:
        content: Any = stream
        is_compressed = stream.peek(1).startswith(b"\x1f")
        if not stream.seekable():
            content = opened.enter_context(tempfile.TemporaryFile())
            while content.tell() <= LARGEST_SNAPSHOT and (chunk := stream.read(_CHUNK)):
                content.write(chunk)
            content.seek(0)
        if is_compressed:
            content = opened.enter_context(gzip.open(content))
        yield content


def _checked_size(content: IO[bytes], file: IO[bytes], path: str) -> int:
    """A small file can unpack to more bytes than there is memory, and one byte of a pickle can make a whole object."""
    size = objects = 0
    while chunk := content.read(_CHUNK):
        if size == 0 and not chunk.startswith(pickle.PROTO):
            raise not_a_snapshot(path)
        size += len(chunk)
        objects += _STRIDE * len(chunk[::_STRIDE].translate(None, _MAKE_NO_CONTAINER))
        # Unpacking all that is allowed takes a while, so a file that will plainly pass the limit is refused early.
        heading_for = size * os.fstat(file.fileno()).st_size / file.tell() if file.seekable() else size
        if size > LARGEST_SNAPSHOT or (size > LARGEST_SNAPSHOT / 8 and heading_for > 1.25 * LARGEST_SNAPSHOT):
            raise too_large(path, _OVER_THE_LIMIT)
        if is_too_dense(objects, size):
            raise too_large(path, TOO_DENSE)
    return size
