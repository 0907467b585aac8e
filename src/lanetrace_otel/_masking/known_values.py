"""Secrets that are masked wherever they appear: those in the environment, and those that a run has contained."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from urllib.parse import quote

from lanetrace_otel._environment import get_environment
from lanetrace_otel._framework.introspection import get_raw_environment
from lanetrace_otel._masking.keywords import is_secret_key
from lanetrace_otel._masking.normalization import COLOR_PREFILTER, TextRange
from lanetrace_otel._masking.scanner import find_secrets
from lanetrace_otel._masking.shapes import CANDIDATE, Grade, grade_word
from lanetrace_otel._text import quote_json

MASK = "[masked]"

_MAX_VALUE_COUNT = 256
_MIN_VALUE_CHARS = 8
_MIN_PLAIN_WORD_CHARS = 12  # a password such as "postgres" is also a word that traces need
_MIN_UNIQUE_CHARS = 4
_MAX_VARIABLE_CHARS = 16384
_MAX_LEARNED_CHARS = 4096
_MAX_WORDS_PER_SECRET = 16
_CHUNK_CHARS = 128
_PROBE_CHARS = 4  # truncated text may contain only the start of a secret
_PLAIN_WORD = re.compile(r"[A-Za-z][a-z]*")
_CONNECTION_VARIABLE = re.compile("UR[LI]|DSN|CONN|PROXY|HEADERS", re.IGNORECASE)
_PATH = re.compile(r"(?:[~.]{0,2}|[A-Z]:)(?:[/\\][\w. -]+)+[/\\]?")


class EnvironmentSecrets:
    """A cache of the values of secret variables, and of the secrets in URLs, connection strings and headers."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._raw_environment: Sized = os.environ
        self._variables: Mapping[str, str] = {}
        self._values: tuple[str, ...] = ()

    def refresh(self) -> None:
        self._raw_environment = get_raw_environment()
        variables = get_environment()
        if variables is self._variables:
            return
        secrets = {secret for name, value in variables.items() for secret in _iter_variable_secrets(name, value)}
        chunks = dict.fromkeys(chunk for secret in sorted(secrets, key=len) for chunk in _split_into_chunks(secret))
        self._values = tuple(chunks)[:_MAX_VALUE_COUNT]
        self._variables = variables  # assigned last, so that no other thread takes the old values for current
        self._on_change()

    def get_values(self) -> tuple[str, ...]:
        """This is cheaper than `refresh`, but notices only that variables were added or removed."""
        if len(self._raw_environment) != len(self._variables):
            self.refresh()
        return self._values


class KnownSecrets:
    """The secrets that one run knows: the environment's, and its own most recent ones. Threads may share it."""

    __slots__ = ("_environment", "_values", "latest_value")

    def __init__(self, environment: EnvironmentSecrets) -> None:
        self._environment = environment
        self._values: list[str] = []
        self.latest_value = ""  # text that was masked before this changed may contain a secret

    def add_values(self, values: Iterable[str]) -> None:
        for value in values:
            for chunk in _split_into_chunks(value):
                if chunk not in self._values:
                    self._values.append(chunk)
                    del self._values[:-_MAX_VALUE_COUNT]
                    self.latest_value = chunk

    def add_distinctive_values(self, secret: str) -> None:
        """Add `secret` and the credentials in it, except those that are too short or too common."""
        self.add_ranges(secret, [(0, len(secret))])

    def add_ranges(self, text: str, ranges: list[TextRange]) -> None:
        self.add_values(_iter_distinctive_values(text, ranges))

    def get_version(self) -> object:
        """Return a value that is equal between two calls only if no secret was added in between."""
        return self.latest_value, self._environment.get_values()

    def occurs_in(self, text: str) -> bool:
        values = self._environment.get_values()
        if not (values or self._values):
            return False
        return any(map(text.__contains__, (*values, *self._values)))

    def find_ranges(self, text: str) -> list[TextRange]:
        ranges = []
        for value in filter(text.__contains__, (*self._environment.get_values(), *self._values)):
            end = 0
            while (start := text.find(value, end)) >= 0:
                end = start + len(value)
                ranges.append((start, end))
        return ranges

    def may_contain_newer_value(self, masked_json: str, previous_latest_value: str) -> bool:
        """Check JSON that was masked when `latest_value` was `previous_latest_value`."""
        if COLOR_PREFILTER.matches(masked_json):  # a color code can split a secret
            return True
        for value in self._values[::-1]:
            if value is previous_latest_value:
                break
            if quote_json(value[:_PROBE_CHARS])[1:-1] in masked_json:
                return True
        return False


def _is_distinctive(value: str) -> bool:
    """Return whether masking `value` everywhere is unlikely to mask anything else."""
    if len(value) < _MIN_VALUE_CHARS or len(set(value[:_CHUNK_CHARS])) < _MIN_UNIQUE_CHARS:
        return False
    if _PATH.fullmatch(value):
        return grade_word(value) is Grade.RANDOM and "." not in value  # base64 can start with a slash
    return len(value) >= _MIN_PLAIN_WORD_CHARS or not _PLAIN_WORD.fullmatch(value)


def _split_into_chunks(value: str) -> list[str]:
    """A long value is stored in chunks, so that it is found even in truncated text."""
    if len(value) <= _CHUNK_CHARS:
        return [value]
    starts = range(0, len(value) - _CHUNK_CHARS, _CHUNK_CHARS)
    return [*(value[start : start + _CHUNK_CHARS] for start in starts), value[-_CHUNK_CHARS:]]


def _iter_distinctive_values(text: str, ranges: list[TextRange]) -> Iterator[str]:
    """Yield the secret in each range, and the credentials inside one such as "Basic …" or "bob:…"."""
    for start, end in dict.fromkeys(ranges[-_MAX_VALUE_COUNT:]):
        secret = text[start : min(end, start + _MAX_LEARNED_CHARS)]
        values = [secret]
        if not secret.isalnum():
            words = [word for word in CANDIDATE.findall(secret) if word != secret and grade_word(word) >= Grade.SIMPLE]
            values += words[:_MAX_WORDS_PER_SECRET]
        for value in values:
            if MASK not in value and _is_distinctive(value):
                yield value


def _iter_variable_secrets(name: str, raw_value: str) -> Iterator[str]:
    is_secret = is_secret_key(name)
    if not (is_secret or _CONNECTION_VARIABLE.search(name)):
        return
    value = raw_value.encode(errors="replace").decode().strip().strip("\"'")[:_MAX_VARIABLE_CHARS]
    yield from _iter_distinctive_values(value, find_secrets(value))
    if is_secret and _is_distinctive(value):
        yield value
        yield json.dumps(value)[1:-1]
        yield quote(value, safe="")
