"""Parses `since` and `until` as people type them."""

import contextlib
import re
import time
from datetime import UTC, date, datetime, timedelta

from lanetrace_otel._environment import clean_setting

type TimeValue = str | datetime | date | timedelta

_UNIT_SECONDS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86_400),
    **dict.fromkeys(("w", "wk", "week", "weeks"), 604_800),
}
_DURATION_TERM = re.compile(r"(\d+(?:\.\d+)?) ?([a-z]+),? ?")
_DURATION = re.compile(r"(?:last |now ?- ?|-)?((?:\d+(?:\.\d+)? ?[a-z]+,? ?)+?)(?: ago)?")
_EPOCH_TIME = re.compile(r"@?(\d{10})(?:\.?(\d{3,9}))?")
_CLOCK_TIME = re.compile(r"(?:^| at |,? |t)(\d{1,2}(?::\d\d.*| ?[ap]m.*))$")
_TWELVE_HOUR_TIME = re.compile(r"(\d{1,2})((?::\d\d){0,2}) ?([ap])m(.*)")
_DATE_FORMATS = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_MAX_LENGTH = 64


def parse_time(value: TimeValue, parameter: str, now: datetime) -> datetime:
    """Return an aware time. A duration counts back from `now`, and a time without a zone is local."""
    with contextlib.suppress(ValueError, OverflowError):
        match value:
            case timedelta():
                return now - value
            case datetime():
                return value.astimezone(UTC)
            case date():
                return datetime(value.year, value.month, value.day).astimezone(UTC)
            case str() if len(value) <= _MAX_LENGTH:
                return _parse_text(" ".join(clean_setting(value).split()), now).astimezone(UTC)
    raise ValueError(
        f"{parameter} must be a duration such as 90m, 2h or 7d, or a time such as yesterday, 14:30 or "
        f"2027-01-31 14:30 (year first), got {value!r:.80}"
    )


def _parse_text(original_text: str, now: datetime) -> datetime:
    text = original_text.lower()
    if text == "now":
        return now
    if epoch_time := _EPOCH_TIME.fullmatch(text):
        return datetime.fromtimestamp(float(f"{epoch_time[1]}.{epoch_time[2] or 0}"), UTC)
    if duration := _DURATION.fullmatch(text):
        terms = _DURATION_TERM.findall(duration[1])
        is_ambiguous = re.fullmatch(r"(now-)?\d+M", original_text)  # Grafana reads 1M as one month
        if all(unit in _UNIT_SECONDS for _, unit in terms) and not is_ambiguous:
            return now - timedelta(seconds=sum(float(amount) * _UNIT_SECONDS[unit] for amount, unit in terms))
    with contextlib.suppress(ValueError):
        return datetime.fromisoformat(text.upper())
    clock_time = _CLOCK_TIME.search(text)
    day = _parse_date(text[: clock_time.start()] if clock_time else text, now.astimezone().date())
    if not text:
        raise ValueError(text)
    return datetime.fromisoformat(f"{day}T{_normalize_clock_time(clock_time[1]) if clock_time else '00:00'}")


def _parse_date(text: str, today: date) -> date:
    if text in ("", "today", "yesterday"):
        return today - timedelta(days=text == "yesterday")
    for date_format in _DATE_FORMATS:
        with contextlib.suppress(ValueError):
            return date.strptime(text.replace(",", ""), date_format)
    raise ValueError(text)


def _normalize_clock_time(text: str) -> str:
    """Return ISO 8601. The local zone's abbreviation is accepted because the commands print it."""
    if twelve_hour := _TWELVE_HOUR_TIME.fullmatch(text):
        hour, minutes, half, zone = twelve_hour.groups()
        text = f"{int(hour) % 12 + 12 * (half == 'p')}{minutes or ':00'}{zone}"
    text = re.sub(r" ?(utc|gmt)$", "Z", text)
    for zone_name in time.tzname:
        text = text.removesuffix(f" {zone_name.lower()}")
    return re.sub(r"^\d:", r"0\g<0>", text).replace(" ", "").upper()
