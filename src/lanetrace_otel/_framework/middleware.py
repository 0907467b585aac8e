"""The marks that the built-in middleware of LangChain and deepagents leaves in messages, updates and exceptions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from langchain.agents.middleware import PIIDetectionError
from langchain.agents.middleware.model_call_limit import ModelCallLimitExceededError
from langchain.agents.middleware.tool_call_limit import ToolCallLimitExceededError
from langchain.agents.structured_output import MultipleStructuredOutputsError, StructuredOutputValidationError
from langchain_core.exceptions import ModelRefusalError
from langchain_core.messages import BaseMessage
from langgraph.errors import GraphRecursionError

from lanetrace_otel._framework.metadata import get_source

LIMIT_ERRORS = (GraphRecursionError, ModelCallLimitExceededError, ToolCallLimitExceededError)
GUARDRAIL_ERRORS = (PIIDetectionError,)
REFUSAL_ERRORS = (ModelRefusalError,)
OUTPUT_ERRORS = (StructuredOutputValidationError, MultipleStructuredOutputsError)

_OUTPUT_FAILURE_PREFIXES = tuple(f"Model call failed after 1 attempt with {cls.__name__}: " for cls in OUTPUT_ERRORS)
_OUT_OF_STEPS = "Sorry, need more steps to process this request."


class RubricVerdict(NamedTuple):
    result: str
    explanation: str | None


def is_limit_notice(message: BaseMessage) -> bool:
    """LangGraph's prebuilt agent, and deepagents for Nemotron models, answer in place of the model at a limit."""
    return message.content == _OUT_OF_STEPS or "nemotron_progress_budget_reason" in message.response_metadata


def is_compacted(sent: Sequence[BaseMessage], stored: Sequence[Any]) -> bool:
    """Whether the messages that a model is sent have a summary, or cleared tool results, in place of older ones."""
    if not sent:
        return False
    oldest = sent[1] if sent[0].type == "system" and len(sent) > 1 else sent[0]
    if get_source(oldest.additional_kwargs) == "summarization":
        return True
    # Context editing copies the whole history, so a history that is not a copy needs no scan.
    for message in stored[:2]:
        if message is oldest:
            return False
    return any(map(is_cleared, sent))


def is_cleared(message: BaseMessage) -> bool:
    """Whether `ContextEditingMiddleware` has replaced the message's content."""
    return "context_editing" in message.response_metadata


def is_output_failure_notice(message: BaseMessage) -> bool:
    """Whether `ModelRetryMiddleware` answered for an invalid structured output that it was not allowed to retry."""
    return message.text.startswith(_OUTPUT_FAILURE_PREFIXES)


def get_rubric_verdict(update: Any) -> RubricVerdict | None:
    """Return the verdict that the `after_agent` hook of `RubricMiddleware` has just reached."""
    if not (isinstance(update, dict) and (evaluations := update.get("_rubric_evaluations"))):
        return None
    latest = evaluations[-1]
    if latest["result"] == "grader_error":  # its explanation quotes the exception, regardless of the grader's settings
        return RubricVerdict(latest["result"], None)
    gaps = [f"{criterion['name']}: {criterion['gap']}" for criterion in latest["criteria"] if not criterion["passed"]]
    return RubricVerdict(latest["result"], "\n".join([latest["explanation"], *gaps]))
