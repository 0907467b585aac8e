"""The JSON and CSV output of `show`, `list` and `report`. docs/reading-traces.md lists the fields."""

import csv
import io
import json
from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime
from typing import TYPE_CHECKING, Any

from lanetrace_otel._views.formatting import replace_unprintable
from lanetrace_otel._views.model.report_row import ReportRow
from lanetrace_otel._views.model.run import RunSummary, convert_to_datetime
from lanetrace_otel._views.model.span import Span

if TYPE_CHECKING:
    from lanetrace_otel._views.trace import Trace

_FORMULA_PREFIXES = ("=", "+", "-", "@")


def render_trace_json(trace: Trace) -> str:
    runs = [
        {
            **asdict(run.summary),
            "findings": [asdict(finding) for finding in trace.get_findings(run)],
            "spans": [_build_span_record(span) for span in run.spans],
        }
        for run in trace.runs
    ]
    totals = asdict(trace.totals)
    del totals["calls_without_cost"]  # `totals` has the fields of a summary
    return _dump_json({"runs": runs, "totals": totals})


def render_summaries_json(summaries: Sequence[RunSummary]) -> str:
    return _dump_json([asdict(summary) for summary in summaries])


def render_report_json(rows: Sequence[ReportRow]) -> str:
    return _dump_json([_build_report_record(row) for row in rows])


def render_report_csv(rows: Sequence[ReportRow]) -> str:
    """Each end reason and each score has a column of its own."""
    records = []
    for row in rows:
        record = _build_report_record(row)
        record |= {f"end_reasons.{reason}": count for reason, count in record.pop("end_reasons").items()}
        record |= {f"mean_scores.{name}": mean for name, mean in record.pop("mean_scores").items()}
        records.append(record)
    columns = list({column: None for record in records for column in record})
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(map(_format_cell, columns))
    for record in records:
        defaults = {column: 0 for column in columns if column.startswith("end_reasons.")}
        writer.writerow(_format_cell((defaults | record).get(column)) for column in columns)
    return output.getvalue().removesuffix("\n")


def _build_span_record(span: Span) -> dict[str, Any]:
    return {
        "span_id": span.span_id,
        "parent_span_id": span.parent_id or None,
        "name": span.name,
        "start_time": convert_to_datetime(span.start),
        "duration_ms": round(span.duration / 1e6, 3),
        "error": span.error,
        "service_name": span.resource.get("service.name"),
        "attributes": span.attributes,
        "events": span.events,
        "links": span.links,
    }


def _build_report_record(row: ReportRow) -> dict[str, Any]:
    fields = asdict(row)
    return {
        "key": fields.pop("key"),
        "run_count": fields.pop("run_count"),
        **fields.pop("totals"),
        "cost_per_run_usd": row.cost_per_run_usd,
        **fields,
    }


def _format_cell(value: object) -> object:
    """A spreadsheet evaluates text that starts like a formula, unless an apostrophe precedes it."""
    if isinstance(value, str):
        text = replace_unprintable(value)
        return f"'{text}" if text.lstrip().startswith(_FORMULA_PREFIXES) else text
    return _format_timestamp(value) if isinstance(value, datetime) else value


def _format_timestamp(time: datetime) -> str:
    return f"{time:%Y-%m-%dT%H:%M:%S.%fZ}"


def _dump_json(value: object) -> str:
    """The output is ASCII, so no character of a span can affect a terminal."""
    return json.dumps(value, indent=2, default=_format_timestamp)
