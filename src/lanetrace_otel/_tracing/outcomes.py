"""The values that say how a span or a run ended. docs/spans.md explains each."""

from enum import Enum


class Abandoned(BaseException):
    """Ends an operation whose own end will never be known, as when the process exits."""


class Outcome(Enum):
    FINAL_ANSWER = "final_answer"
    COMPLETED = "completed"
    LLM_RESULT = "llm_result"
    TOOL_RESULT = "tool_result"
    DOCUMENTS = "documents"
    ERROR = "error"
    INTERRUPTED = "interrupted"
    CANCELLED = "cancelled"
    ABANDONED = "abandoned"
    HANDOFF = "handoff"
    REJECTED = "rejected"


class EndReason(Enum):
    ANSWERED = "answered"
    TRUNCATED = "truncated"
    REFUSED = "refused"
    EMPTY = "empty"
    MODEL_FAILED = "model_failed"
    LIMIT = "limit"
    MIDDLEWARE = "middleware"
    HANDOFF = "handoff"
    PAUSED = "paused"
    DRAINED = "drained"
    CANCELLED = "cancelled"
    RAISED = "raised"
    ABANDONED = "abandoned"


class RunStatus(Enum):
    COMPLETED = "completed"
    FAILED = "failed"
    INTERRUPTED = "interrupted"
    CANCELLED = "cancelled"


class Omission(Enum):
    """Why a span lacks content that it would otherwise have."""

    UNCHECKED = "unchecked"
    REWRITTEN = "rewritten"
    BLOCKED = "blocked"
