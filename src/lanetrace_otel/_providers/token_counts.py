"""Parses token counts from LangChain's `usage_metadata` and from the provider's usage object."""

from collections.abc import Mapping
from typing import Any

from lanetrace_otel._providers.usage import Usage

MAX_TOKEN_COUNT = 2**40
_NUMBER_TYPES = (int, float)
_ZERO_COUNTS = list(Usage())
_EMPTY: Mapping[str, Any] = {}


def get_raw_usage(response_metadata: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the provider's usage object, which is empty if the client does not expose it."""
    if not response_metadata:
        return _EMPTY
    raw_usage = (
        response_metadata.get("token_usage")
        or response_metadata.get("usage")
        or response_metadata.get("usage_metadata")
    )
    if raw_usage is None and "eval_count" in response_metadata:  # Ollama
        return {
            "prompt_tokens": response_metadata.get("prompt_eval_count"),
            "completion_tokens": response_metadata["eval_count"],
        }
    return _as_mapping(raw_usage)


def parse_usage(
    usage_metadata: Mapping[str, Any] | None, raw_usage: Mapping[str, Any], model: str | None
) -> Usage | None:
    """Return None if the provider reported no valid counts."""
    if usage_metadata:
        prefers_raw_usage = raw_usage and _has_more_details(raw_usage, usage_metadata)
        usage = _parse_openai_usage(raw_usage) if prefers_raw_usage else _parse_langchain_usage(usage_metadata)
    elif "input_token_details" in raw_usage:
        usage = _parse_langchain_usage(raw_usage)
    elif "cache_read_input_tokens" in raw_usage and "input_tokens" in raw_usage:
        usage = parse_anthropic_usage(raw_usage)
    else:
        usage = _parse_openai_usage(raw_usage)
    total_tokens = (usage_metadata or raw_usage).get("total_tokens")
    if type(total_tokens) is int and total_tokens > usage.input + usage.output:
        usage = _add_missing_tokens(usage, total_tokens - usage.input - usage.output, model)
    # Clients report zeros if the server sends no counts.
    return usage if usage.input or usage.output else None


def _has_more_details(raw_usage: Mapping[str, Any], usage_metadata: Mapping[str, Any]) -> bool:
    """From a usage object in OpenAI's format, a client copies only the fields that its own provider defines."""
    has_details = raw_usage.get("prompt_tokens_details") or not usage_metadata.get("input_token_details")
    return bool(has_details) and raw_usage.get("prompt_tokens") == usage_metadata.get("input_tokens")


def _parse_langchain_usage(counts: Mapping[str, Any]) -> Usage:
    input_details = counts.get("input_token_details") or _EMPTY
    output_details = counts.get("output_token_details") or _EMPTY
    if not (input_details or output_details):
        return _build_usage(counts.get("input_tokens"), counts.get("output_tokens"))
    # ChatOpenAI prefixes some keys with the service tier.
    prefix = "priority_" if "priority" in input_details else "flex_" if "flex" in input_details else ""
    # Anthropic reports cache writes as one count, by TTL, or both.
    one_hour_writes = input_details.get("ephemeral_1h_input_tokens") or 0
    writes_by_ttl = (input_details.get("ephemeral_5m_input_tokens") or 0) + one_hour_writes
    return _build_usage(
        counts.get("input_tokens"),
        counts.get("output_tokens"),
        input_details.get(prefix + "cache_read"),
        max(input_details.get(prefix + "cache_creation") or 0, writes_by_ttl),
        one_hour_writes,
        output_details.get(prefix + "reasoning"),
        input_details.get("audio"),
        output_details.get("audio"),
        input_details.get("image"),
        output_details.get("image"),
        input_details.get("text"),
        output_details.get("text"),
    )


def _parse_openai_usage(raw_usage: Mapping[str, Any]) -> Usage:
    """Includes the fields that DeepSeek, Moonshot and LiteLLM add to OpenAI's format."""
    input_details = _as_mapping(raw_usage.get("prompt_tokens_details") or raw_usage.get("input_tokens_details"))
    output_details = _as_mapping(raw_usage.get("completion_tokens_details") or raw_usage.get("output_tokens_details"))
    writes_by_ttl = input_details.get("cache_creation_token_details")
    return _build_usage(
        raw_usage.get("prompt_tokens") or raw_usage.get("input_tokens"),
        raw_usage.get("completion_tokens") or raw_usage.get("output_tokens"),
        input_details.get("cached_tokens")
        or raw_usage.get("prompt_cache_hit_tokens")
        or raw_usage.get("cache_read_input_tokens")
        or raw_usage.get("cached_tokens"),
        input_details.get("cache_write_tokens")
        or input_details.get("cache_creation_tokens")
        or raw_usage.get("cache_creation_input_tokens"),
        writes_by_ttl and _as_mapping(writes_by_ttl).get("ephemeral_1h_input_tokens"),
        output_details.get("reasoning_tokens"),
        input_details.get("audio_tokens"),
        output_details.get("audio_tokens"),
        input_details.get("image_tokens"),
        output_details.get("image_tokens"),
        input_details.get("text_tokens"),
        output_details.get("text_tokens"),
    )


def parse_anthropic_usage(raw_usage: Mapping[str, Any]) -> Usage:
    """Anthropic's `input_tokens` excludes cache reads and writes."""
    cache_reads = raw_usage.get("cache_read_input_tokens") or 0
    cache_writes = raw_usage.get("cache_creation_input_tokens") or 0
    one_hour_writes = _as_mapping(raw_usage.get("cache_creation")).get("ephemeral_1h_input_tokens")
    input_tokens = (raw_usage.get("input_tokens") or 0) + cache_reads + cache_writes
    return _build_usage(input_tokens, raw_usage.get("output_tokens"), cache_reads, cache_writes, one_hour_writes)


def _add_missing_tokens(usage: Usage, missing_count: int, model: str | None) -> Usage:
    """Some servers include reasoning or cached tokens only in `total_tokens`, but still bill them."""
    if missing_count == usage.cache_read + usage.cache_write:
        return usage._replace(input=usage.input + missing_count)
    if missing_count == usage.reasoning or (not usage.reasoning and "gemini" in (model or "")):
        return usage._replace(output=usage.output + missing_count, reasoning=missing_count)
    return usage


def _build_usage(*counts: Any) -> Usage:
    """`counts` are in the order of the fields of `Usage`. A missing or invalid count becomes zero."""
    fields = _ZERO_COUNTS.copy()
    for index, count in enumerate(counts):
        if count and isinstance(count, _NUMBER_TYPES) and 0 < count < MAX_TOKEN_COUNT:
            fields[index] = int(count)
    return tuple.__new__(Usage, fields)  # skips the argument handling of `Usage()`


def _as_mapping(value: Any) -> Mapping[str, Any]:
    if not value:
        return _EMPTY
    return value if isinstance(value, dict) else getattr(value, "__dict__", _EMPTY)
