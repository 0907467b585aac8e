"""Spellings of `since` and `until`."""

import time
from datetime import UTC, date, datetime, timedelta

import pytest

from lanetrace_otel.query._times import parse_time

NOW = datetime(2027, 1, 31, 12, 0, tzinfo=UTC)


@pytest.fixture(autouse=True)
def time_zone_one_hour_ahead():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("TZ", "CET-1")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    "value",
    [
        *("90m", "90 min", "1.5h", "1h30m", "1H 30M", "1 hour, 30 minutes", "90 Minutes ago", "now-90m", "-90m"),
        *(" '5400s'\r\n", "last 90 minutes", timedelta(minutes=90)),
        *("2027-01-31T10:30:00Z", "2027-01-31t10:30z", "2027-01-31 10:30 UTC", "2027-01-31 12:30+02:00"),
        *("2027-01-31 12:30:00 +0200", "2027-01-31 11:30:00 CET", "2027-01-31 11:30", "2027/1/31 11:30"),
        *("31 Jan 2027 11:30", "January 31, 2027 at 11:30 am", "11:30", "today 11:30", "11:30AM"),
        *("1801391400", "1801391400000", "1801391400000000000", datetime(2027, 1, 31, 11, 30)),
    ],
)
def test_spellings_of_one_time_are_equal(value):
    assert parse_time(value, "since", NOW) == datetime(2027, 1, 31, 10, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("now", "2027-01-31T12:00Z"),
        ("7d", "2027-01-24T12:00Z"),
        ("2 weeks", "2027-01-17T12:00Z"),
        ("Today", "2027-01-31T00:00+01:00"),
        ("yesterday", "2027-01-30T00:00+01:00"),
        ("yesterday 3pm", "2027-01-30T15:00+01:00"),
        ("9:05", "2027-01-31T09:05+01:00"),
        ("2027-1-5", "2027-01-05T00:00+01:00"),
        ("20270105", "2027-01-05T00:00+01:00"),
        (date(2027, 1, 5), "2027-01-05T00:00+01:00"),
    ],
)
def test_dates_and_clock_times_are_local(value, expected):
    assert parse_time(value, "since", NOW) == datetime.fromisoformat(expected)


@pytest.mark.parametrize(
    "value", ["", "24", "1M", "01/02/2027", "2027-02-30", "3 fortnights", "25:00", "9" * 20 + "d", 5]
)
def test_ambiguous_or_invalid_time_names_the_parameter(value):
    with pytest.raises(ValueError, match="until must be a duration"):
        parse_time(value, "until", NOW)
