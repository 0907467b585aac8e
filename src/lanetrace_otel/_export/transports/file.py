"""Appends requests to a file as OTLP JSON Lines."""

import contextlib
import functools
import io
import os
import sys
from collections.abc import Iterator

from lanetrace_otel._export.errors import ExportError, RetryAction
from lanetrace_otel._export.hosts import run_blocking_call

if sys.platform != "win32":
    import fcntl


class FileClient:
    """Opens the file for each line, so a file that was rotated or deleted is created again."""

    max_body_bytes = 2**20 - 1  # the default `max_log_size` of the Collector's file receiver is 1 MiB
    target_batch_bytes = 2**18  # JSON is larger than protobuf

    def __init__(self, path: str) -> None:
        self._path = path

    def send(self, body: bytes, read_timeout: float) -> bytes | ExportError:
        return run_blocking_call(functools.partial(self._write_line, body + b"\n"))

    def _write_line(self, line: bytes) -> bytes | ExportError:
        try:
            with self._open_file() as file, _lock_file(file):
                _append_line(file, line)
        except OSError as error:
            return ExportError(error.strerror or str(error), RetryAction.RECONNECT)
        return b""

    def _open_file(self) -> io.FileIO:
        opener = functools.partial(os.open, mode=0o600)
        try:
            return io.FileIO(self._path, "a+", opener=opener)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
            return io.FileIO(self._path, "a+", opener=opener)


@contextlib.contextmanager
def _lock_file(file: io.FileIO) -> Iterator[None]:
    if sys.platform == "win32":
        yield
        return
    fcntl.flock(file, fcntl.LOCK_EX)
    try:
        yield
    finally:
        fcntl.flock(file, fcntl.LOCK_UN)  # closing would not release the lock if a forked child shares the descriptor


def _append_line(file: io.FileIO, line: bytes) -> None:
    original_size = file.seek(0, os.SEEK_END) if file.seekable() else 0
    if original_size:
        file.seek(original_size - 1)
        if file.read(1) != b"\n":  # a process was killed while it wrote
            line = b"\n" + line
    remaining = memoryview(line)
    try:
        while remaining:
            remaining = remaining[file.write(remaining) :]
    except OSError:
        # Remove the partial line, or each retry on a full disk could leave another one.
        with contextlib.suppress(OSError):
            file.truncate(original_size)
        raise
