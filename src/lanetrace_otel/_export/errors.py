"""The result of an export attempt that did not fully succeed."""

from enum import Enum, auto
from typing import NamedTuple

CREDENTIALS_HINT = "check api_key, headers or OTEL_EXPORTER_OTLP_HEADERS"


class RetryAction(Enum):
    RETRY = auto()  # the receiver is temporarily unavailable
    THROTTLE = auto()  # the receiver limits the request rate
    EXTEND_TIMEOUT = auto()  # the response timed out, so the receiver may have the batch
    RECONNECT = auto()  # the receiver is unreachable: retry, but do not delay the process's exit
    SPLIT = auto()  # the batch is too large
    DROP = auto()  # a retry would fail in the same way


class ExportError(NamedTuple):
    message: str
    action: RetryAction
    retry_after_seconds: float = 0.0
    rejected_count: int | None = None  # set for a partial success; 0 if the receiver only sent a warning

    @property
    def is_transient(self) -> bool:
        return self.action not in (RetryAction.SPLIT, RetryAction.DROP)
