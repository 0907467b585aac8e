"""Aggregates runs by a key."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from statistics import fmean
from typing import NamedTuple

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._views.model.outcomes import describe_ending
from lanetrace_otel._views.model.report_row import ReportRow
from lanetrace_otel._views.model.run import Run, convert_to_datetime
from lanetrace_otel._views.model.span import AGENT_KINDS, Span
from lanetrace_otel._views.model.totals import Totals
from lanetrace_otel.query._run_query import ATTRIBUTES_BY_ALIAS


class _Share(NamedTuple):
    """The part of one run that belongs to one group."""

    key: str | None
    totals: Totals
    timed_spans: Sequence[Span]  # their durations give the percentiles
    ended_spans: Sequence[Span]  # their end reasons are counted
    result_lengths: Sequence[float] = ()


@dataclass(slots=True)
class _Group:
    key: str | None
    first_start: int
    last_start: int
    run_count: int = 0
    totals: Totals = field(default_factory=Totals)
    durations: list[int] = field(default_factory=list)
    endings: Counter[str] = field(default_factory=Counter)
    scores: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    result_lengths: list[float] = field(default_factory=list)

    def add_share(self, run: Run, share: _Share) -> None:
        self.first_start = min(self.first_start, run.root.start)
        self.last_start = max(self.last_start, run.root.start)
        self.run_count += 1
        self.totals += share.totals
        self.durations += [span.duration for span in share.timed_spans if not span.is_placeholder]
        self.endings.update(map(describe_ending, share.ended_spans))
        self.result_lengths += share.result_lengths
        for score in run.scores:
            if (value := score.get_number(names.SCORE_VALUE)) is not None:
                self.scores[score.get_string(names.EVALUATION_NAME) or score.name].append(value)

    def build_row(self) -> ReportRow:
        durations = sorted(self.durations)
        return ReportRow(
            key=self.key,
            run_count=self.run_count,
            totals=self.totals,
            duration_p50_ms=_compute_percentile_ms(durations, 50),
            duration_p95_ms=_compute_percentile_ms(durations, 95),
            duration_max_ms=_compute_percentile_ms(durations, 100),
            end_reasons=dict(self.endings.most_common()),
            mean_scores={name: round(fmean(values), 6) for name, values in sorted(self.scores.items())},
            mean_result_chars=round(fmean(self.result_lengths)) if self.result_lengths else None,
            max_result_chars=int(max(self.result_lengths)) if self.result_lengths else None,
            first_start_time=convert_to_datetime(self.first_start),
            last_start_time=convert_to_datetime(self.last_start),
        )


class Report:
    """Groups runs by `key`, which is `day`, an alias or an attribute name."""

    def __init__(self, key: str, runs: Iterable[Run]) -> None:
        self.run_count = 0
        self.unfinished_run_count = 0
        self.totals = Totals()
        self._key = ATTRIBUTES_BY_ALIAS.get(key, key)
        self._groups: dict[str | None, _Group] = {}
        for run in runs:
            self._add_run(run)

    @property
    def is_by_tool(self) -> bool:
        return self._key == names.TOOL_NAME

    def build_rows(self) -> list[ReportRow]:
        """Return the groups, highest cost first. Tokens and then calls order those with the same cost."""

        def get_sort_key(group: _Group) -> tuple[float, int, int, str]:
            totals = group.totals
            cost = -1 if totals.cost_usd is None else totals.cost_usd
            return -cost, -(totals.input_tokens or 0), -totals.tool_call_count, group.key or ""

        return [group.build_row() for group in sorted(self._groups.values(), key=get_sort_key)]

    def _add_run(self, run: Run) -> None:
        self.run_count += 1
        self.unfinished_run_count += not run.is_finished
        self.totals += run.totals
        for share in list(self._split_run(run)) or [_Share(None, Totals(), (), [run.root])]:
            if share.key not in self._groups:
                self._groups[share.key] = _Group(share.key, run.root.start, run.root.start)
            self._groups[share.key].add_share(run, share)

    def _split_run(self, run: Run) -> Iterable[_Share]:
        key = self._key
        if key == names.TOOL_NAME:
            return _split_by_tool(run)
        if key == names.AGENT_NAME:
            return _split_by_agent(run)
        is_model_call_attribute = key not in run.root.attributes and run.is_finished and key != names.PROMPT_ID
        if key == names.REQUEST_MODEL or (is_model_call_attribute and _is_specific_to_model_calls(run, key)):
            return _split_model_calls(run, key)
        return [_Share(_get_run_key(run, key), run.totals, [run.root], [run.root])]


def _is_specific_to_model_calls(run: Run, key: str) -> bool:
    """True for an attribute such as `lanetrace.purpose`, whose value can differ between the calls of one run."""
    return key not in ATTRIBUTES_BY_ALIAS.values() and any(key in span.attributes for span in run.calls.model_calls)


def _get_run_key(run: Run, key: str) -> str | None:
    match key:
        case "day":
            return datetime.fromtimestamp(run.root.start // 10**9).date().isoformat()
        case names.RUN_NAME:
            return run.name
        case names.END_REASON:
            return run.end_reason
        case names.PROMPT_ID:  # in release 0.2.0, only model calls have it
            agent_calls = (span for span in run.calls.model_calls if span.attributes.get(names.PURPOSE) == "agent")
            return run.root.get_string(key) or next(
                (span.get_string(key) for span in agent_calls), run.find_string(key)
            )
    values = (span.attributes[key] for span in run.spans if key in span.attributes)
    return _format_key(next(values, run.root.resource.get(key)))


def _split_model_calls(run: Run, key: str) -> Iterator[_Share]:
    errors = set(run.calls.errors)
    for value, calls in _group_spans(run.calls.model_calls, key).items():
        yield _Share(value, Totals.from_calls(calls, 0, len(errors.intersection(calls))), calls, [run.root])


def _split_by_agent(run: Run) -> Iterator[_Share]:
    agent_spans = [span for span in (*run.placeholders, *run.spans) if span.kind in AGENT_KINDS]
    owners = _map_spans_to_agents(run)
    groupings: list[dict[str | None, list[Span]]] = []
    for spans in (agent_spans, *run.calls):
        groupings.append(defaultdict(list))
        for span in spans:
            groupings[-1][owners[span]].append(span)
    agents, model_calls, tool_calls, errors = groupings
    for name in {name: None for grouping in groupings for name in grouping}:
        totals = Totals.from_calls(model_calls[name], len(tool_calls[name]), len(errors[name]))
        yield _Share(name, totals, agents[name], agents[name])


def _map_spans_to_agents(run: Run) -> dict[Span, str | None]:
    """Other tracers name the agent only on its own span."""
    owners: dict[Span, str | None] = {run.root: None}
    for span in run.root.iter_subtree():
        owners[span] = span.get_string(names.AGENT_NAME) or owners[span]
        owners.update(dict.fromkeys(span.children, owners[span]))
    return owners


def _split_by_tool(run: Run) -> Iterator[_Share]:
    """A call that failed is an error of its tool, even if a sub-agent inside it raised the exception."""
    for name, calls in _group_spans(run.calls.tool_calls, names.TOOL_NAME).items():
        totals = Totals(tool_call_count=len(calls), error_count=sum(span.error is not None for span in calls))
        lengths = [length for span in calls if (length := _get_result_length(span)) is not None]
        yield _Share(name, totals, calls, [run.root], lengths)


def _get_result_length(span: Span) -> float | None:
    result = span.get_string(names.TOOL_RESULT)
    return span.get_number(names.RESULT_ORIGINAL_CHARS) or (None if result is None else len(result))


def _group_spans(spans: Iterable[Span], key: str) -> dict[str | None, list[Span]]:
    groups = defaultdict(list)
    for span in spans:
        groups[_format_key(span.attributes.get(key))].append(span)
    return groups


def _format_key(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _compute_percentile_ms(sorted_durations: Sequence[int], percent: int) -> float | None:
    """By the nearest-rank method, so the result is a duration that occurred."""
    if not sorted_durations:
        return None
    return round(sorted_durations[math.ceil(len(sorted_durations) * percent / 100) - 1] / 1e6, 3)
