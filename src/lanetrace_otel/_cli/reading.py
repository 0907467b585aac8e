"""Opens the source of `show`, `list` and `report`, with notes and a progress bar on standard error."""

import contextlib
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, override

from lanetrace_otel._cli.output import print_note
from lanetrace_otel.query import Source
from lanetrace_otel.query._factory import create_source, parse_header
from lanetrace_otel.query._source import Listener, ReadLimits

if TYPE_CHECKING:
    from rich.progress import Progress

_PROGRESS_DELAY_SECONDS = 1.0


class TerminalListener(Listener):
    """The bar appears only on a terminal, and only once the work has taken `delay_seconds`."""

    def __init__(self, delay_seconds: float = _PROGRESS_DELAY_SECONDS) -> None:
        self._progress_start_time = time.monotonic() + delay_seconds if sys.stderr.isatty() else None
        self._progress: Progress | None = None
        self._warnings: set[str] = set()

    @override
    def warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            print_note(message)

    @override
    def update_progress(self, fraction: float) -> None:
        if self._progress:
            self._progress.update(self._progress.task_ids[0], completed=fraction)
        elif self._progress_start_time is not None and time.monotonic() >= self._progress_start_time:
            from rich.console import Console
            from rich.progress import Progress

            self._progress = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            self._progress.add_task("Reading traces", total=1, completed=0)
            self._progress.start()

    def close(self) -> None:
        if self._progress:
            self._progress.stop()


@contextlib.contextmanager
def open_command_source(sources: list[str] | None, headers: list[str]) -> Iterator[Source]:
    parsed_headers = dict(parse_header(header, "--header") for header in headers)
    with (
        contextlib.closing(TerminalListener()) as listener,
        create_source(sources, parsed_headers, listener, ReadLimits()) as source,
    ):
        yield source
