"""`lanetrace-otel tail`: shows runs while they are in progress, and prints each when it ends."""

import contextlib
import queue
import signal
import sys
import time
from collections.abc import Iterator

from rich.live import Live

from lanetrace_otel._cli.output import Output, print_note
from lanetrace_otel._cli.receiver import Receiver
from lanetrace_otel._cli.run_printer import RunPrinter
from lanetrace_otel._views.model.span import Span

_REFRESH_SECONDS = 0.25
_MAX_QUEUED_REQUESTS = 4

_RequestQueue = queue.Queue[tuple[list[Span], int]]


def run_command(port: int, format: str, verbose: bool) -> int:
    """Only this thread prints, so a closed pipe ends the command."""
    output = Output()
    printer = RunPrinter(output, "text" if verbose else format)
    requests = _RequestQueue(_MAX_QUEUED_REQUESTS)
    with Receiver(port, lambda spans, size: requests.put((spans, size))) as receiver, _catch_stop_signals() as signals:
        print_note(f"Listening for OTLP/HTTP at {receiver.url}. Press Ctrl-C to stop.")
        live = Live(console=output.console, auto_refresh=False, transient=True, redirect_stderr=sys.stderr.isatty())
        with live if output.is_terminal else contextlib.nullcontext():
            while not signals:
                _process_requests(requests, printer, _REFRESH_SECONDS)
                printer.print_silent_runs()
                if output.is_terminal:
                    live.update(printer.render_live_view(), refresh=True)
        for _ in range(requests.qsize()):
            printer.add_spans(*requests.get())
        printer.print_unfinished_runs()
    return 128 + signals[0]


def _process_requests(requests: _RequestQueue, printer: RunPrinter, duration_seconds: float) -> None:
    deadline = time.monotonic() + duration_seconds
    with contextlib.suppress(queue.Empty):
        while (remaining_seconds := deadline - time.monotonic()) > 0:
            printer.add_spans(*requests.get(timeout=remaining_seconds))


@contextlib.contextmanager
def _catch_stop_signals() -> Iterator[list[int]]:
    """Record the first SIGINT or SIGTERM, so that it does not interrupt the output. A second one acts at once."""
    signals: list[int] = []

    def record_signal(number: int, frame: object) -> None:
        signals.append(number)
        restore_handlers()

    def restore_handlers() -> None:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)

    previous_handlers = {number: signal.signal(number, record_signal) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield signals
    finally:
        restore_handlers()
