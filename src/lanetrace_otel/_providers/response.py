"""Reads the response of a model call that succeeded or failed."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import Generation, LLMResult

from lanetrace_otel._logging import log_internal_error, log_once, suppress_and_log_errors
from lanetrace_otel._providers import blocks, streams
from lanetrace_otel._providers.attribute_names import PREVIOUS_RESPONSE_ID
from lanetrace_otel._providers.finish_reasons import get_finish_reasons
from lanetrace_otel._providers.metering import find_dropped_count
from lanetrace_otel._providers.prices import Prices
from lanetrace_otel._providers.response_attributes import find_last_response_id
from lanetrace_otel._providers.types import NO_USAGE_REPORT, ModelRequest, ModelResponse, ServerTool, UsageReport
from lanetrace_otel._providers.usage_report import UsageReportBuilder

_MISSING_USAGE_WARNING = (
    "%s reported no token usage, so its spans have no tokens or cost. "
    "If it streams from an OpenAI-compatible server, build the model with stream_usage=True."
)


def read_response(
    request: ModelRequest,
    prompt: Sequence[BaseMessage],
    prices: Prices | None,
    result: Any,
    chunks: Sequence[Any],
    error: BaseException | None,
) -> ModelResponse:
    """`result` is an `LLMResult`, a decision model's response or None. `chunks` are the streamed chunks or events."""
    messages: Sequence[BaseMessage] = ()
    finish_reasons: tuple[str, ...] = ()
    server_tools: Sequence[ServerTool] = ()
    usage_report = NO_USAGE_REPORT
    try:
        messages = _get_messages(result) if error is None else _get_partial_messages(result, chunks)
        finish_reasons = get_finish_reasons(messages, error)
        if messages:
            is_plain = blocks.is_plain(messages[0])
            if not is_plain:
                found_tools = _find_server_tools(messages)
                server_tools = found_tools or ()
                is_plain = found_tools is None  # blocks that cannot be read leave the usage and the cost
            builder = UsageReportBuilder(request, _get_response_metadata(messages, result), messages[0].id)
            try:
                builder.read_usage(messages[0], chunks, server_tools, is_plain)
                if prices:
                    builder.calculate_cost(prices, find_dropped_count(request, prompt, bool(chunks)))
            finally:
                usage_report = builder.build_report()
            if usage_report.usage is None and error is None:
                log_once("no usage", logging.WARNING, _MISSING_USAGE_WARNING, request.model or "A model")
        if request.continues_last_response:
            usage_report = _add_previous_response_id(usage_report, prompt)
    except Exception as internal_error:
        log_internal_error(internal_error, "read_response")
    return ModelResponse(messages, finish_reasons, server_tools, bool(chunks), usage_report)


@suppress_and_log_errors
def _find_server_tools(messages: Sequence[BaseMessage]) -> list[ServerTool]:
    return [tool for message in messages for tool in blocks.find_server_tools(message)]


def _get_response_metadata(messages: Sequence[BaseMessage], result: Any) -> Mapping[str, Any]:
    """Every choice has the usage of the whole call, but LangChain adds `llm_output` only to a single choice."""
    if len(messages) > 1 and (llm_output := getattr(result, "llm_output", None)):
        return {**llm_output, **messages[0].response_metadata}
    return messages[0].response_metadata


def _add_previous_response_id(report: UsageReport, prompt: Sequence[BaseMessage]) -> UsageReport:
    response_id = find_last_response_id(prompt)
    return (
        report._replace(attributes={**report.attributes, PREVIOUS_RESPONSE_ID: response_id}) if response_id else report
    )


def _get_messages(result: Any) -> list[BaseMessage]:
    if isinstance(result, LLMResult):
        choices = result.generations[0] if result.generations else ()
        return [getattr(choice, "message", None) or _convert_text_completion(choice, result) for choice in choices]
    return [] if result is None else [_convert_decision(result)]


def _convert_text_completion(choice: Generation, result: LLMResult) -> AIMessage:
    return AIMessage(choice.text, response_metadata=(result.llm_output or {}) | (choice.generation_info or {}))


def _convert_decision(result: Any) -> AIMessage:
    return AIMessage.model_construct(
        content=[{"type": "decision", "answers": result.answers}],
        usage_metadata=result.usage and dict(result.usage),
        response_metadata={"model": result.model},
    )


def _get_partial_messages(result: Any, chunks: Sequence[Any]) -> list[BaseMessage]:
    """Return the output that a failed call produced."""
    if chunks:
        message = streams.build_partial_message(chunks)
        return [message] if message else []
    messages = _get_messages(result) if isinstance(result, LLMResult) else []
    body = messages[0].response_metadata.get("body") if messages else None
    if isinstance(body, dict) and body.get("usage"):
        return _parse_response_body(body)
    return [message for message in messages if message.content]


def _parse_response_body(body: dict[str, Any]) -> list[BaseMessage]:
    """OpenAI's client raises if a billed response does not match the schema, and attaches the body to the error."""
    responses_api_content = [part for item in body.get("output") or () for part in item.get("content") or ()]
    return [
        AIMessage(choice["message"].get("content") or "", response_metadata=body | choice)
        for choice in body.get("choices") or [{"message": {"content": responses_api_content}}]
    ]
