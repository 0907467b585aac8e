"""The text output of `list` and `report`."""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from rich.cells import cell_len
from rich.text import Text

from lanetrace_otel._views.formatting import format_cost, format_duration, format_line
from lanetrace_otel._views.model.outcomes import HEALTHY_END_REASONS, UNFINISHED
from lanetrace_otel._views.model.report_row import ReportRow
from lanetrace_otel._views.model.run import RunSummary

_MAX_NAME_LENGTH = 40
_MAX_CELL_LENGTH = 128
_MIN_WIDTH_FOR_FULL_TIMES = 120
_COLUMN_GAP = "  "
# In the order in which a narrow terminal loses them.
_OPTIONAL_HEADINGS = (
    "OUT",
    "IN",
    "MODEL CALLS",
    "TOOLS",
    "P50",
    "TOOL CALLS",
    "THREAD",
    "P95",
    "TIME",
    "RUN",
    "END REASONS",
)


class _Column[Row](NamedTuple):
    heading: str
    format_cell: Callable[[Row], str | None]
    is_numeric: bool = True


def render_summary_table(summaries: Sequence[RunSummary], width: int | None = None) -> list[Text]:
    is_narrow = width is not None and width < _MIN_WIDTH_FOR_FULL_TIMES
    time_heading = "STARTED" if is_narrow else f"STARTED ({datetime.now().astimezone():%Z})"
    time_format = "%m-%d %H:%M" if is_narrow else "%Y-%m-%d %H:%M:%S"
    columns: list[_Column[RunSummary]] = [
        _Column(time_heading, lambda run: run.start_time.astimezone().strftime(time_format), is_numeric=False),
        _Column("TRACE ID", lambda run: run.trace_id, is_numeric=False),
        _Column("RUN", lambda run: format_line(run.run_name, _MAX_NAME_LENGTH), is_numeric=False),
        _Column("THREAD", lambda run: run.thread_id, is_numeric=False),
        _Column("END REASON", lambda run: UNFINISHED if run.duration_ms is None else run.end_reason, is_numeric=False),
        _Column("TIME", lambda run: _format_milliseconds(run.duration_ms)),
        _Column("IN", lambda run: _format_integer(run.input_tokens)),
        _Column("OUT", lambda run: _format_integer(run.output_tokens)),
        _Column("COST", lambda run: _format_optional_cost(run.cost_usd)),
        _Column("TOOLS", lambda run: _format_integer(run.tool_call_count)),
        _Column("ERRORS", lambda run: _format_integer(run.error_count)),
    ]
    return _render_table(columns, summaries, map(_choose_run_style, summaries), width)


def render_report_table(
    rows: Sequence[ReportRow], key: str, *, is_by_tool: bool, width: int | None = None
) -> list[Text]:
    columns: list[_Column[ReportRow]] = [
        _Column(key.upper(), lambda row: "(none)" if row.key is None else row.key, is_numeric=False),
        _Column("RUNS", lambda row: _format_integer(row.run_count)),
        _Column("COST", lambda row: _format_optional_cost(row.totals.cost_usd)),
        _Column("PER RUN", lambda row: _format_optional_cost(row.cost_per_run_usd)),
        _Column("IN", lambda row: _format_integer(row.totals.input_tokens)),
        _Column("OUT", lambda row: _format_integer(row.totals.output_tokens)),
        _Column("MODEL CALLS", lambda row: _format_integer(row.totals.model_call_count or None)),
        _Column("TOOL CALLS", lambda row: _format_integer(row.totals.tool_call_count or None)),
        _Column("ERRORS", lambda row: _format_integer(row.totals.error_count)),
        _Column("P50", lambda row: _format_milliseconds(row.duration_p50_ms)),
        _Column("P95", lambda row: _format_milliseconds(row.duration_p95_ms)),
        _Column("MEAN CHARS", lambda row: _format_integer(row.mean_result_chars)),
        _Column("MAX CHARS", lambda row: _format_integer(row.max_result_chars)),
    ]
    if key == "prompt":  # a hash does not say which prompt is the newer one
        columns.insert(
            1, _Column("FIRST RUN", lambda row: f"{row.first_start_time.astimezone():%Y-%m-%d %H:%M}", is_numeric=False)
        )
    if not is_by_tool:
        columns.append(_Column("END REASONS", lambda row: _format_pairs(row.end_reasons, ","), is_numeric=False))
        columns.append(_Column("MEAN SCORES", lambda row: _format_pairs(row.mean_scores, ".3g"), is_numeric=False))
    return _render_table(columns, rows, [""] * len(rows), width)


def _render_table[Row](
    columns: list[_Column[Row]], rows: Sequence[Row], styles: Iterable[str], width: int | None
) -> list[Text]:
    """Omit columns that have no value, and as many optional ones as `width` requires."""
    padded_columns: list[list[str]] = []
    for column in columns:
        cells = [column.format_cell(row) for row in rows]
        if any(cell is not None for cell in cells):
            texts = [format_line("-" if cell is None else cell, _MAX_CELL_LENGTH) for cell in (column.heading, *cells)]
            column_width = max(map(cell_len, texts))
            padded_columns.append([_pad_cell(text, column_width, column.is_numeric) for text in texts])
    hidden_headings = []
    for heading in _OPTIONAL_HEADINGS:
        if width and cell_len(_COLUMN_GAP.join(cells[0] for cells in padded_columns)) > width:
            hidden_headings += [heading for cells in padded_columns[1:] if cells[0].strip() == heading]
            padded_columns[1:] = [cells for cells in padded_columns[1:] if cells[0].strip() != heading]
    table = zip(["bold", *styles], *padded_columns, strict=True)
    lines = [Text(_COLUMN_GAP.join(cells).rstrip(), style) for style, *cells in table]
    if hidden_headings:
        lines.append(Text(f"A wider terminal also shows {', '.join(hidden_headings)}.", "dim"))
    return lines


def _pad_cell(text: str, width: int, is_numeric: bool) -> str:
    padding = " " * (width - cell_len(text))
    return padding + text if is_numeric else text + padding


def _choose_run_style(run: RunSummary) -> str:
    if run.error_count:
        return "red"
    return "" if run.duration_ms is not None and run.end_reason in (None, *HEALTHY_END_REASONS) else "yellow"


def _format_integer(value: int | None) -> str | None:
    return None if value is None else f"{value:,}"


def _format_optional_cost(cost_usd: float | None) -> str | None:
    return None if cost_usd is None else format_cost(cost_usd)


def _format_milliseconds(milliseconds: float | None) -> str | None:
    return None if milliseconds is None else format_duration(milliseconds * 1e6)


def _format_pairs(values: dict[str, int] | dict[str, float], number_format: str) -> str | None:
    return ", ".join(f"{name} {value:{number_format}}" for name, value in values.items()) or None
