"""Reads the JSON documents of one file."""

import gzip
import io
import itertools
import json
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from compression import zstd
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, NamedTuple

from lanetrace_otel._views.model.span import Span
from lanetrace_otel.query._dialects import decode_document
from lanetrace_otel.query._errors import InvalidTraceError, SourceError

STANDARD_INPUT = "-"
_DECOMPRESSORS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"\x28\xb5": zstd.open}  # by the first two bytes
_DOCUMENT_START = re.compile(r"[^\s\ufeff]")  # concatenated files can each have a byte order mark
_MAX_TOKEN_LENGTH = len(r"\u0000")
_JSON_DECODER = json.JSONDecoder(parse_constant=str)


class Record(NamedTuple):
    """One line of JSON Lines, or the whole of an indented file."""

    line_number: int
    text: str


class IncompleteRecordError(Exception):
    """A line is the start of a JSON document, because its writer has not finished or was killed."""


class TraceFile:
    """A file or standard input that can be read several times."""

    def __init__(self, path: str, max_record_length: int) -> None:
        self.name = "standard input" if path == STANDARD_INPUT else path
        self._path = path
        self._max_record_length = max_record_length
        self._copy: IO[bytes] | None = None  # of a pipe, which can be read only once

    def close(self) -> None:
        if self._copy:
            self._copy.close()

    def iter_records(self) -> Iterator[Record]:
        """If the file ends inside a compressed block, the last record is an incomplete line."""
        line_number = 0
        try:
            with ExitStack() as exit_stack:
                for line_number, text in self._split_records(self._open(exit_stack)):
                    if len(text) > self._max_record_length:
                        limit = f"{self._max_record_length / 2**20:g} MiB"
                        raise InvalidTraceError(f"{self.name}, line {line_number}: the document exceeds {limit}")
                    yield Record(line_number, text)
        except EOFError:
            yield Record(line_number + 1, "{")
        except (gzip.BadGzipFile, zlib.error, zstd.ZstdError, UnicodeDecodeError) as error:
            raise InvalidTraceError(f"{self.name}, line {line_number + 1}: cannot decode the file ({error})") from None
        except OSError as error:
            raise SourceError(f"cannot read {self.name}: {error.strerror or error}") from None

    def decode_record(self, record: Record) -> list[Span]:
        text = record.text
        spans: list[Span] = []
        index = 0
        while document_start := _DOCUMENT_START.search(text, index):
            index = document_start.start()
            try:
                document, end_index = _JSON_DECODER.raw_decode(text, index)
                spans += decode_document(document)
            except json.JSONDecodeError as error:
                if _is_incomplete_line(error):
                    raise IncompleteRecordError from None
                location = f"{self._locate(record, error.pos)}, column {error.colno}"
                raise InvalidTraceError(f"{location}: invalid JSON ({error.msg.removesuffix(' at')})") from None
            except RecursionError:
                raise InvalidTraceError(f"{self._locate(record, index)}: the JSON is nested too deeply") from None
            except ValueError as error:
                raise InvalidTraceError(f"{self._locate(record, index)}: {error}") from None
            index = end_index
        try:
            text.encode()
        except UnicodeEncodeError as error:  # `_open` keeps invalid bytes, since a cut line can end inside a character
            raise InvalidTraceError(f"{self._locate(record, error.start)}: this is not UTF-8 or UTF-16 text") from None
        return spans

    def _split_records(self, stream: IO[str]) -> Iterator[tuple[int, str]]:
        lines = enumerate(iter(lambda: stream.readline(self._max_record_length + 1), ""), start=1)
        head = list(itertools.islice(itertools.dropwhile(lambda line: line[1].isspace(), lines), 1))
        if head and not head[0][1].rstrip().endswith(("}", "]")):
            head += itertools.islice(lines, 1)
            if not all(text.startswith('{"') for _, text in head):  # an indented file, and not a cut first line
                yield head[0][0], "".join(text for _, text in head) + stream.read(self._max_record_length + 1)
                return
        yield from (line for line in itertools.chain(head, lines) if not line[1].isspace())

    def _locate(self, record: Record, index: int) -> str:
        return f"{self.name}, line {record.line_number + record.text.rstrip().count('\n', 0, index)}"

    def _open(self, exit_stack: ExitStack) -> IO[str]:
        stream: Any = exit_stack.enter_context(self._open_bytes())
        if decompress := _DECOMPRESSORS.get(stream.peek(2)[:2]):
            stream = exit_stack.enter_context(decompress(stream))
        encoding = json.detect_encoding(stream.peek(4)[:4])
        return exit_stack.enter_context(io.TextIOWrapper(stream, encoding, errors="surrogateescape"))

    def _open_bytes(self) -> IO[bytes]:
        path = Path(self._path).expanduser()
        if self._copy is None:
            if self._path != STANDARD_INPUT and path.is_file():
                return path.open("rb")
            with ExitStack() as exit_stack:
                pipe = sys.stdin.buffer if self._path == STANDARD_INPUT else exit_stack.enter_context(path.open("rb"))
                self._copy = tempfile.TemporaryFile()  # noqa: SIM115 - close() deletes it
                shutil.copyfileobj(pipe, self._copy)
                self._copy.flush()
        stream = open(self._copy.fileno(), "rb", closefd=False)  # noqa: SIM115 - the caller closes it
        stream.seek(0)
        return stream


def _is_incomplete_line(error: json.JSONDecodeError) -> bool:
    """Whether the parser ran into the end of a single line, inside a string or near its last token."""
    line = error.doc.rstrip()
    if "\n" in line or not line.lstrip().startswith("{"):
        return False
    is_in_last_token = error.pos >= len(line) - _MAX_TOKEN_LENGTH and not line.endswith("}")
    return error.pos >= len(line) or is_in_last_token or error.msg.startswith("Unterminated string")
