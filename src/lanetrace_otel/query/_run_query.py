"""Which runs to read: a time range and conditions on attributes."""

import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._views.formatting import format_time
from lanetrace_otel._views.model.run import Run, convert_to_datetime
from lanetrace_otel.query._dialects import ARRAY_ATTRIBUTES
from lanetrace_otel.query._times import TimeValue, parse_time

type Where = Mapping[str, object] | Iterable[tuple[str, object]]

ATTRIBUTES_BY_ALIAS = {
    "user": names.USER_ID,
    "thread": names.CONVERSATION_ID,
    "run_name": names.RUN_NAME,
    "agent": names.AGENT_NAME,
    "model": names.REQUEST_MODEL,
    "tool": names.TOOL_NAME,
    "prompt": names.PROMPT_ID,
    "end_reason": names.END_REASON,
}


def normalize_key(key: str) -> str:
    """Return an alias in its standard spelling, or an attribute name unchanged."""
    alias = key.strip().lower().replace("-", "_").replace(" ", "_")
    return alias if alias in (*ATTRIBUTES_BY_ALIAS, "day") else key.strip()


@dataclass(frozen=True, slots=True)
class Condition:
    key: str
    value: str

    @classmethod
    def parse(cls, key: str, value: object) -> Condition:
        key = normalize_key(key)
        key = ATTRIBUTES_BY_ALIAS.get(key, key)
        if not key or not key.isprintable():
            raise ValueError(f"a key of where must be an attribute name, got {key!r}")
        text = str(value).lower() if isinstance(value, bool) else str(value)
        if key == names.CONVERSATION_ID:
            # The tracer stores a thread id masked and truncated. Importing the detectors takes time.
            from lanetrace_otel._masking import sanitize_name

            text = sanitize_name(text)
        return cls(key, text)

    @property
    def typed_value(self) -> bool | float | None:
        """The boolean or number that `value` spells, if any."""
        if self.value.lower() in ("true", "false"):
            return self.value.lower() == "true"
        for number_type in (int, float):
            with contextlib.suppress(ValueError):
                return number_type(self.value)
        return None

    def matches(self, run: Run) -> bool:
        if self.key == names.RUN_NAME:  # an unfinished run has its name only on progress spans
            return run.name == self.value
        values = (span.attributes.get(self.key, span.resource.get(self.key)) for span in run.spans)
        return any(self._matches_value(value) for value in values if value is not None)

    def _matches_value(self, value: Any) -> bool:
        if isinstance(value, list):
            return self.key in ARRAY_ATTRIBUTES and self.value in value
        if isinstance(value, str):
            return value == self.value
        expected = self.typed_value
        return bool(value == expected) and isinstance(value, bool) == isinstance(expected, bool)


@dataclass(frozen=True, slots=True)
class RunQuery:
    """Selects the runs that started in `[since, until)` and meet every condition."""

    since: datetime | None = None
    until: datetime | None = None
    conditions: tuple[Condition, ...] = ()

    @classmethod
    def parse(cls, since: TimeValue | None, until: TimeValue | None, where: Where | None) -> RunQuery:
        now = datetime.now(UTC)
        pairs = where.items() if isinstance(where, Mapping) else where or ()
        query = cls(
            since=None if since is None else parse_time(since, "since", now),
            until=None if until is None else parse_time(until, "until", now),
            conditions=tuple(Condition.parse(key, value) for key, value in pairs),
        )
        if query.since and query.until and query.since >= query.until:
            raise ValueError(f"since ({format_time(query.since)}) must be before until ({format_time(query.until)})")
        return query

    def matches(self, run: Run) -> bool:
        if self.since and convert_to_datetime(run.root.start) < self.since:
            return False
        if self.until and convert_to_datetime(run.root.start) >= self.until:
            return False
        return all(condition.matches(run) for condition in self.conditions)

    def describe(self) -> str:
        """Return a phrase such as ` with user.id=u-42 since 2027-01-31 14:30:00 UTC`, or an empty string."""
        conditions = " and ".join(f"{condition.key}={condition.value}" for condition in self.conditions)
        return (
            (f" with {conditions}" if conditions else "")
            + (f" since {format_time(self.since)}" if self.since else "")
            + (f" until {format_time(self.until)}" if self.until else "")
        )
