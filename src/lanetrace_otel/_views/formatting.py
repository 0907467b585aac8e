"""Formats numbers and untrusted text for display."""

from datetime import datetime

ELLIPSIS = "…"  # ends truncated text in the spans of every release
_REPLACEMENT_CHARACTER = "\ufffd"
_JOINERS = "\u200c\u200d"  # part of Persian and Indic spelling and of emoji sequences


def replace_unprintable(text: str) -> str:
    """Replace control characters and direction overrides, so that `text` cannot affect a terminal."""
    if text.isprintable():
        return text
    return "".join(
        character
        if character.isprintable() or character in _JOINERS
        else " "
        if character.isspace()
        else _REPLACEMENT_CHARACTER
        for character in text
    )


def format_line(value: object, max_length: int = 100) -> str:
    """Return `value` as one printable line of at most `max_length` characters."""
    line = replace_unprintable(" ".join(str(value)[: 4 * max_length].split()))
    return line if len(line) <= max_length else line[: max_length - 1] + ELLIPSIS


def split_printable_lines(text: str) -> list[str]:
    return [replace_unprintable(line.expandtabs(4)).rstrip() for line in text.strip("\r\n").splitlines()] or [""]


def format_duration(nanoseconds: float) -> str:
    seconds = max(0, nanoseconds) / 1e9
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.2f} s" if seconds < 100 else format_age(seconds)


def format_age(seconds: float) -> str:
    minutes, seconds = divmod(max(0, int(seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"


def format_time(time: datetime) -> str:
    """In the local time zone, which it names."""
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S %Z}"


def format_cost(cost_usd: float) -> str:
    return "<$0.0001" if 0 < cost_usd < 0.00005 else f"${cost_usd:,.4f}"


def format_usage(input_tokens: float | None, output_tokens: float | None, cost_usd: float | None) -> str:
    """Return text such as `454 in, 149 out, $0.0036`, without the values that are unknown."""
    parts = (
        "" if input_tokens is None else f"{input_tokens:,.0f} in",
        "" if output_tokens is None else f"{output_tokens:,.0f} out",
        "" if cost_usd is None else format_cost(cost_usd),
    )
    return ", ".join(filter(None, parts))


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
