"""The limits on how much content a span holds."""

import dataclasses
from dataclasses import dataclass
from typing import Self

from lanetrace_otel._environment import get_env_string

MIN_LIMIT = len('"…"')  # the shortest JSON that shows truncation

_UNLIMITED = 2**31
_TEMPO_ATTRIBUTE_BYTES = 2048  # Grafana Tempo truncates longer strings by default, even in the middle of JSON
_DEFAULT_ATTRIBUTE_BYTES = 16384
# A span has up to three large attributes, and has to fit gRPC's default message size of 4 MiB.
_FULL_ATTRIBUTE_BYTES = 1280 * 1024
_INCREMENTAL_REPEATED_BYTES = 4096
_MAX_BYTES_PER_CHAR = 4


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Maximum lengths of values in characters, and two sizes of attributes in UTF-8 bytes. `None` lifts a limit."""

    label: int | None = 80
    arguments: int | None = 2000
    result: int | None = 500
    answer: int | None = 500
    output: int | None = 240
    message: int | None = 500
    system: int | None = 320
    history_bytes: int | None = _TEMPO_ATTRIBUTE_BYTES
    attribute_bytes: int | None = _DEFAULT_ATTRIBUTE_BYTES

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            if limit is not None and (type(limit) is not int or limit < MIN_LIMIT):
                raise ValueError(f"Limits.{name} must be None or an int of at least {MIN_LIMIT}, got {limit!r}")

    @classmethod
    def full(cls, **overrides: int | None) -> Self:
        """Lift every limit, up to 1.25 MiB for one attribute. Keyword arguments override fields."""
        lifted = dict.fromkeys(field.name for field in dataclasses.fields(cls))
        return cls(**lifted | {"attribute_bytes": _FULL_ATTRIBUTE_BYTES} | overrides)


@dataclass(frozen=True, kw_only=True, slots=True)
class EffectiveLimits:
    """`Limits` as numbers, none of which exceeds `attribute_bytes`."""

    label: int
    arguments: int
    result: int
    answer: int
    output: int
    message: int
    system: int
    history_bytes: int
    attribute_bytes: int
    max_unchecked_chars: int  # a text of this length fits `attribute_bytes` in any script
    is_history_lifted: bool

    @classmethod
    def from_limits(cls, limits: Limits) -> Self:
        attribute_bytes = min(limits.attribute_bytes or _UNLIMITED, _get_sdk_length_limit())
        values = {name: min(limit or _UNLIMITED, attribute_bytes) for name, limit in vars(limits).items()}
        return cls(
            **values,
            max_unchecked_chars=attribute_bytes // _MAX_BYTES_PER_CHAR,
            is_history_lifted=limits.history_bytes is None,
        )

    def cap_limit(self, limit: int) -> int:
        return min(limit, self.attribute_bytes)

    def get_message_bytes(self, limit: int) -> int:
        """Return the size of an attribute with one message of `limit` characters. The defaults all fit Tempo's."""
        return min(max(_TEMPO_ATTRIBUTE_BYTES, _MAX_BYTES_PER_CHAR * limit), self.attribute_bytes)

    def get_repeated_bytes(self) -> int:
        """Return how much of `history_bytes` a model call may use for messages that an earlier call recorded."""
        # Repeating a large history on every call would make the size of a trace quadratic in its length.
        if self.is_history_lifted and self.history_bytes > _DEFAULT_ATTRIBUTE_BYTES:
            return _INCREMENTAL_REPEATED_BYTES
        return self.history_bytes

    def restrict(self, other: EffectiveLimits) -> EffectiveLimits:
        """Return the minimum of each limit, which is `self` if `other` has no lower one."""
        if self == other:
            return self
        lower_limits = {
            name: getattr(other, name) for name in self.__slots__ if getattr(other, name) < getattr(self, name)
        }
        return dataclasses.replace(self, **lower_limits) if lower_limits else self


def _get_sdk_length_limit() -> int:
    """The SDK would truncate a longer value in the middle of its JSON."""
    limit = get_env_string("OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT")
    limit = limit or get_env_string("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT")
    return max(MIN_LIMIT, int(limit)) if limit.isdecimal() else _UNLIMITED
