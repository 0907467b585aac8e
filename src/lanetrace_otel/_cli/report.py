"""`lanetrace-otel report`: adds up runs by a key."""

from datetime import timedelta

from rich.text import Text

from lanetrace_otel._cli.output import Output, print_note
from lanetrace_otel._cli.reading import open_command_source
from lanetrace_otel._views.formatting import format_count, format_line, format_usage
from lanetrace_otel._views.records import render_report_csv, render_report_json
from lanetrace_otel._views.tables import render_report_table
from lanetrace_otel.query import NotFoundError
from lanetrace_otel.query._report import Report
from lanetrace_otel.query._run_query import RunQuery, normalize_key

_DEFAULT_PERIOD = timedelta(hours=24)
_MISSING_KEY_HINTS = {
    "user": ' The middleware records it with metadata_keys=["user_id"].',
    "prompt": " The middleware records it only with content on.",
}


def run_command(
    by: str,
    since: str | None,
    until: str | None,
    where: list[tuple[str, str]],
    format: str,
    sources: list[str] | None,
    headers: list[str],
) -> int:
    if not (key := normalize_key(by)):
        raise ValueError("--by must name a key, got an empty value")
    query = RunQuery.parse(since, until, where)
    with open_command_source(sources, headers) as source:
        query = source.apply_default_period(query, _DEFAULT_PERIOD)
        report = Report(key, source.iter_runs(query))
    rows = report.build_rows()
    if format == "json":
        print(render_report_json(rows))
    if not rows:
        raise NotFoundError(f"no run{query.describe()} in {source.name}")
    if format == "csv":
        print(render_report_csv(rows))
    elif format == "text":
        output = Output()
        table = render_report_table(rows, key, is_by_tool=report.is_by_tool, width=output.width)
        output.print_lines([*table, Text(), Text(_format_total(report, query), "bold")])
    if all(row.key is None for row in rows):
        print_note(f"No run has a value for {key}.{_MISSING_KEY_HINTS.get(key, '')}")
    _print_completeness_notes(report)
    return 0


def _format_total(report: Report, query: RunQuery) -> str:
    totals = report.totals
    runs = format_line(f"Total: {format_count(report.run_count, 'run')}{query.describe()}", 400)
    usage = format_usage(totals.input_tokens, totals.output_tokens, totals.cost_usd)
    return " · ".join(filter(None, (runs, usage, format_count(totals.error_count, "error"))))


def _print_completeness_notes(report: Report) -> None:
    totals = report.totals
    if totals.calls_without_cost:
        calls = format_count(totals.model_call_count, "model call")
        print_note(f"The cost is incomplete: it is unknown for {totals.calls_without_cost:,} of {calls}.")
    if report.unfinished_run_count:
        print_note(
            f"Includes {format_count(report.unfinished_run_count, 'unfinished run')}, with the calls that have ended."
        )
    print_note("Only stored traces are counted. If traces are sampled, these figures undercount.")
