"""Prints views: in color and fitted to the width on a terminal, and as plain text anywhere else."""

import sys
from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

from lanetrace_otel._views.formatting import replace_unprintable
from lanetrace_otel._views.markdown import render_markdown
from lanetrace_otel._views.mermaid import render_sequence_diagram
from lanetrace_otel._views.records import render_trace_json
from lanetrace_otel._views.text import render_text
from lanetrace_otel._views.trace import Trace
from lanetrace_otel._views.waterfall import render_waterfall


class Output:
    def __init__(self) -> None:
        self.console = Console()
        self.is_terminal = sys.stdout.isatty() and not self.console.is_dumb_terminal

    @property
    def width(self) -> int | None:
        return self.console.width if self.is_terminal else None

    def print_lines(self, lines: Iterable[Text]) -> None:
        if self.is_terminal:
            self.console.print(Text("\n").join(lines), soft_wrap=True)
        else:
            print("\n".join(line.plain for line in lines))

    def print_trace(self, trace: Trace, format: str) -> None:
        match format:
            case "text":
                self.print_lines(render_text(trace, self.console if self.is_terminal else None))
            case "waterfall":
                lines = [line for root in trace.roots for line in (Text(), *render_waterfall(root, self.width))]
                self.print_lines(lines[1:])
            case "mermaid":
                self.print_lines([Text(render_sequence_diagram(trace.roots))])
            case "markdown":
                print(render_markdown(trace))
            case "json":
                print(render_trace_json(trace))
            case "html":
                print(trace.render_html())


def print_note(message: str) -> None:
    """Notes go to standard error, so that standard output has only the requested format."""
    print(replace_unprintable(message), file=sys.stderr)
