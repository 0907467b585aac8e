"""`lanetrace-otel show`: prints a trace, a thread or the newest run."""

from lanetrace_otel._cli.output import Output, print_note
from lanetrace_otel._cli.reading import open_command_source
from lanetrace_otel._views.model.entries import MessageEntry, MessageKind, Turn
from lanetrace_otel.query._source import parse_trace_id


def run_command(
    trace_id: str | None,
    thread: str | None,
    since: str | None,
    format: str,
    sources: list[str] | None,
    headers: list[str],
) -> int:
    if trace_id is not None:
        trace_id = parse_trace_id(trace_id)  # before any request
    with open_command_source(sources, headers) as source:
        if trace_id is not None:
            trace = source.get_trace(trace_id)
        elif thread is not None:
            trace = source.get_thread(thread, since=since)
        else:
            trace = source.get_newest_run(since=since)
    Output().print_trace(trace, format)
    if thread is not None and _has_history(trace.turns[0]):
        print_note("The thread has earlier messages whose runs were not found. An earlier --since may include them.")
    return 0


def _has_history(turn: Turn) -> bool:
    return any(isinstance(entry, MessageEntry) and entry.kind is MessageKind.HISTORY for entry in turn.entries)
