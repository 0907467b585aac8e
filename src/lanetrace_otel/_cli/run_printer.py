"""Prints the runs that `tail` receives."""

import time

from rich.text import Text

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._cli.output import Output, print_note
from lanetrace_otel._cli.run_buffer import RunBuffer
from lanetrace_otel._cli.unfinished_run import UnfinishedRun
from lanetrace_otel._views.formatting import format_line
from lanetrace_otel._views.model.annotations import format_score
from lanetrace_otel._views.model.run import Run
from lanetrace_otel._views.model.span import Span, SpanKind
from lanetrace_otel._views.trace import Trace
from lanetrace_otel._views.waterfall import render_heading, render_rows

_STATE_LINE_COUNT = 2


class RunPrinter:
    """`format` is `waterfall`, `mermaid` or `text`."""

    def __init__(self, output: Output, format: str) -> None:
        self._output = output
        self._format = format
        self._buffer = RunBuffer()
        self._silent_runs: set[UnfinishedRun] = set()

    def add_spans(self, spans: list[Span], request_bytes: int) -> None:
        now = time.monotonic()
        for update in self._buffer.add_spans(spans, request_bytes, now):
            if isinstance(update, UnfinishedRun):
                if not self._output.is_terminal:  # on a terminal, the live view shows the progress
                    self._print_status(render_heading(update.name, *update.describe_state(now), update.trace_id))
            elif update.kind is SpanKind.SCORE:
                self._print_status(render_heading(f"{update.name} = {format_score(update)}", update.trace_id))
            else:
                roots = [span for span in update.iter_subtree() if span is update or names.RUN_NAME in span.attributes]
                self._print_trace(Trace(map(Run, roots)))

    def print_silent_runs(self) -> None:
        """Print a run once when it becomes silent, and again only if a span has arrived in between."""
        now = time.monotonic()
        silent_runs = [run for run in self._buffer.unfinished_runs if run.is_silent(now)]
        for run in silent_runs:
            if run not in self._silent_runs:
                self._print_status(render_heading(run.name, *run.describe_state(now), run.trace_id, color="red"))
        self._silent_runs = set(silent_runs)

    def print_unfinished_runs(self) -> None:
        now = time.monotonic()
        for run in self._buffer.unfinished_runs:
            state = run.describe_state(now)
            self._print_status(render_heading(run.name, "unfinished", *state, run.trace_id, color="yellow"))
            trace = Trace(run.assemble(now))
            if self._format == "waterfall":
                self._output.print_lines([*render_rows(trace.roots, self._output.width), Text()])
            else:
                self._print_trace(trace)

    def render_live_view(self) -> Text:
        """Return the unfinished runs, each with as many of its newest spans as fit the terminal."""
        now = time.monotonic()
        height = self._output.console.height - 2
        runs = sorted(self._buffer.unfinished_runs, key=lambda run: run.is_silent(now))
        visible_runs = runs[: max(1, height // _STATE_LINE_COUNT)]
        lines = []
        for run in visible_runs:
            age, *details = run.describe_state(now)
            color = "red" if run.is_silent(now) else "cyan"
            lines.append(render_heading(format_line(run.name, 30), age, run.trace_id, color=color))
            lines.append(Text(" · ".join(filter(None, details)), color))
            if (row_count := height // len(visible_runs) - _STATE_LINE_COUNT) > 1:
                roots = Trace(run.assemble(now, max_span_count=row_count - 1)).roots
                lines += render_rows(roots, self._output.width)[-row_count:]
        if len(runs) > len(visible_runs):
            lines.append(Text(f"… and {len(runs) - len(visible_runs):,} more", "dim"))
        return Text("\n", no_wrap=True, overflow="ellipsis").join(lines)

    def _print_trace(self, trace: Trace) -> None:
        self._output.print_trace(trace, self._format)
        self._output.print_lines([Text()])

    def _print_status(self, line: Text) -> None:
        if self._format == "mermaid" and not self._output.is_terminal:
            print_note(line.plain)
        else:
            self._output.print_lines([line])
