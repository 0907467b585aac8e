"""Maps each provider's finish reasons to the values of the conventions."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from lanetrace_otel._logging import log_internal_error
from lanetrace_otel._masking import sanitize_name
from lanetrace_otel._providers.streams import remove_repetition

_NORMALIZED_REASONS = {
    raw_reason: reason
    for reason, raw_reasons in {
        "stop": "end_turn stop_sequence completed complete finish eos eos_token stop_criteria_met",
        "tool_call": "tool_calls tool_use function_call requires_action",
        "length": "max_tokens max_output_tokens model_length context_exceeded model_context_window_exceeded "
        "error_limit token_limit",
        "content_filter": "refusal content_filtered guardrail_intervened error_toxic sensitive safety recitation "
        "language blocklist prohibited_content spii image_safety image_prohibited_content image_recitation model_armor",
        "error": "failed server_timeout timeout insufficient_system_resource schema_enforcement_failed no_image "
        "malformed_function_call malformed_response malformed_model_output malformed_tool_use unexpected_tool_call "
        "too_many_tool_calls missing_thought_signature",
        "interrupted": "cancelled abort",
    }.items()
    for raw_reason in (reason, *raw_reasons.split())
}
_REASON_FIELDS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
_CONTENT_FILTER_CODES = ("content_filter", "content_policy_violation", "invalid_prompt")


def get_finish_reasons(messages: Sequence[Any], error: BaseException | None) -> tuple[str, ...]:
    """Return one reason for each choice, or none if the call succeeded and the provider reported none."""
    if error is None and len(messages) == 1:
        return (reason,) if (reason := get_finish_reason(messages[0])) else ()
    reasons = [get_finish_reason(message) for message in messages]
    if error is None:
        return tuple(reason or "stop" for reason in reasons) if any(reasons) else ()
    if _is_content_filter_error(error):
        return ("content_filter",) * (len(messages) or 1)
    default_reason = "error" if isinstance(error, Exception) else "interrupted"
    return tuple(reason or default_reason for reason in reasons)


def get_finish_reason(message: Any) -> str | None:
    """Return None if the provider reported no reason."""
    try:
        reason = _read_reported_reason(message.response_metadata) if message.response_metadata else None
    except Exception as error:
        log_internal_error(error, "get_finish_reason")
        reason = None
    if reason is None or reason == "stop":
        if _has_refusal(message):
            return "content_filter"
        if reason and (getattr(message, "tool_calls", None) or getattr(message, "invalid_tool_calls", None)):
            return "tool_call"
    return reason


def _read_reported_reason(metadata: Mapping[str, Any]) -> str | None:
    # The reason from a gateway or from LangChain can be less specific than the provider's.
    native_reason = metadata.get("native_finish_reason") or (metadata.get("incomplete_details") or {}).get("reason")
    if native_reason and (reason := _normalize_reason(str(native_reason))) in ("content_filter", "length"):
        return reason
    if (langchain_reason := metadata.get("normalized_finish_reason")) and (
        reason := _normalize_reason(langchain_reason)
    ) != "other":
        return reason
    for field in _REASON_FIELDS:
        if isinstance(raw_reason := metadata.get(field), str) and raw_reason:
            return _normalize_reason(raw_reason)
    block_reason = (metadata.get("prompt_feedback") or {}).get("block_reason")  # Gemini refused the prompt
    return "content_filter" if block_reason else None


@functools.lru_cache(maxsize=64)
def _normalize_reason(raw_reason: str) -> str:
    raw_reason = remove_repetition(raw_reason).lower()
    return _NORMALIZED_REASONS.get(raw_reason) or sanitize_name(raw_reason)


def _has_refusal(message: Any) -> bool:
    if message.additional_kwargs.get("refusal"):
        return True
    blocks = message.content
    return type(blocks) is list and any(type(block) is dict and block.get("type") == "refusal" for block in blocks)


def _is_content_filter_error(error: BaseException) -> bool:
    """The content filter errors of AzureChatOpenAI and of the OpenAI SDK have no `code`."""
    return (
        getattr(error, "code", None) in _CONTENT_FILTER_CODES
        or type(error).__name__ == "ContentFilterFinishReasonError"
        or (type(error) is ValueError and "due to a content filter being triggered" in str(error))
    )
