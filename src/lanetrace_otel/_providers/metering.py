"""Corrects a call's token counts for what they omit: cache lifetimes, searches and additional requests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage

from lanetrace_otel._providers.token_counts import parse_anthropic_usage
from lanetrace_otel._providers.types import ModelRequest, ServerTool
from lanetrace_otel._providers.usage import Usage


class BilledRequest(NamedTuple):
    usage: Usage
    advisor_model: str | None = None  # set if the provider called a second model


@dataclass(slots=True)  # a frozen dataclass or a NamedTuple takes twice as long to create
class MeteredUsage:
    total: Usage
    prompt_tokens: int | None  # the size of the last prompt, if known
    is_complete: bool = True  # False if the provider billed something that `total` does not count
    requests: Sequence[BilledRequest] = ()  # the parts of `total`, if the provider billed several requests


def meter_usage(
    usage: Usage,
    request: ModelRequest,
    raw_usage: Mapping[str, Any],
    server_tools: Sequence[ServerTool],
    model: str | None,
    is_complete: bool,
) -> MeteredUsage:
    if request.has_one_hour_cache_ttl and not (usage.cache_write_1h or raw_usage.get("cache_creation")):
        usage = usage._replace(cache_write_1h=usage.cache_write)  # a stream does not report the TTL of its writes
    if server_tools or raw_usage.get("server_tool_use"):
        usage = _add_searches(usage, server_tools, raw_usage, model)
    if iterations := raw_usage.get("iterations"):
        return _add_iterations(usage, iterations)
    # With server tools, the provider reads the prompt several times and `usage.input` is the sum.
    return MeteredUsage(usage, None if server_tools else usage.input, is_complete)


def _add_searches(
    usage: Usage, server_tools: Sequence[ServerTool], raw_usage: Mapping[str, Any], model: str | None
) -> Usage:
    successful_tools = [tool for tool in server_tools if not tool.failed]  # a failed search is free
    if isinstance(reported_counts := raw_usage.get("server_tool_use"), dict):
        web_searches = int(reported_counts.get("web_search_requests") or 0)
    else:
        web_searches = sum(_count_web_searches(tool, model) for tool in successful_tools)
    file_searches = sum(tool.name == "file_search" for tool in successful_tools)
    return usage._replace(web_searches=web_searches, file_searches=file_searches)


def _count_web_searches(tool: ServerTool, model: str | None) -> int:
    arguments = tool.arguments if isinstance(tool.arguments, dict) else {}
    if tool.name == "web_search":
        return 1 if arguments.get("type", "search") == "search" else 0  # opening a page is free
    if tool.name == "google_search":  # Gemini 2 bills each prompt, and later models bill each query
        return 1 if "gemini-2" in (model or "") else len(set(arguments.get("queries") or ()))
    return 0


def _add_iterations(usage: Usage, iterations: Sequence[Mapping[str, Any]]) -> MeteredUsage:
    """Anthropic bills compaction and advisors as separate requests, and omits them from the call's counts."""
    requests = [BilledRequest(usage)]
    prompt_tokens = None
    is_complete = True
    for iteration in iterations:
        match iteration.get("type"):
            case "message":
                prompt_tokens = parse_anthropic_usage(iteration).input
            case "compaction":
                requests.append(BilledRequest(parse_anthropic_usage(iteration)))
            case "advisor_message":
                requests.append(BilledRequest(parse_anthropic_usage(iteration), iteration.get("model")))
            case "fallback_message":
                is_complete = False  # the response does not identify the attempts that were billed
    total = Usage._make(map(sum, zip(*(request.usage for request in requests), strict=True)))
    return MeteredUsage(total, prompt_tokens, is_complete, requests)


def has_uncounted_output(
    message: BaseMessage, block_types: set[str], server_tools: Sequence[ServerTool], usage: Usage
) -> bool:
    """Return whether `message` contains something that is billed and that `usage` does not count."""
    return bool(
        ("compaction" in block_types and message.response_metadata.get("model_provider") == "anthropic")
        or (block_types & {"image", "image_url"} and not usage.output_image)
        or (message.additional_kwargs.get("audio") and not usage.output_audio)
        or any(tool.name in ("advisor", "image_generation") for tool in server_tools)
    )


def find_dropped_count(request: ModelRequest, prompt: Sequence[BaseMessage], was_streamed: bool) -> str | None:
    """Return the field of `Usage` that may be above zero although the client does not report it."""
    if request.has_cache_key and was_streamed and request.route.profile.drops_streamed_cache_reads:
        return "cache_read"
    if request.model and "gemini" in request.model:
        for message in prompt:
            if type(message.content) is list and message.type != "ai" and any(map(_has_audio, message.content)):
                return "input_audio"
    return None


def _has_audio(block: Any) -> bool:
    return isinstance(block, dict) and any(
        str(block.get(key)).removeprefix("input_").startswith(("audio", "video")) for key in ("type", "mime_type")
    )
