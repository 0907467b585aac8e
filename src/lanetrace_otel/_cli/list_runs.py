"""`lanetrace-otel list`: prints the newest runs."""

from lanetrace_otel._cli.output import Output, print_note
from lanetrace_otel._cli.reading import open_command_source
from lanetrace_otel._views.records import render_summaries_json
from lanetrace_otel._views.tables import render_summary_table
from lanetrace_otel.query import NotFoundError
from lanetrace_otel.query._run_query import RunQuery
from lanetrace_otel.query._source import DEFAULT_LIST_PERIOD


def run_command(
    since: str | None,
    until: str | None,
    where: list[tuple[str, str]],
    limit: int,
    format: str,
    sources: list[str] | None,
    headers: list[str],
) -> int:
    query = RunQuery.parse(since, until, where)
    with open_command_source(sources, headers) as source:
        query = source.apply_default_period(query, DEFAULT_LIST_PERIOD)
        summaries = source.list_summaries(query, limit + 1)  # one more shows whether the list is complete
    if format == "json":
        print(render_summaries_json(summaries[:limit]))
    elif summaries:
        output = Output()
        output.print_lines(render_summary_table(summaries[:limit], output.width))
    if not summaries:
        raise NotFoundError(f"no run{query.describe()} in {source.name}")
    if len(summaries) > limit:
        print_note(f"More runs match than the limit of {limit:,}. Raise --limit to see older ones.")
    return 0
