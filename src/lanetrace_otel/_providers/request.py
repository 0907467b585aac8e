"""Reads the request of a model call from the arguments of LangChain's start callback."""

import dataclasses
import functools
from collections.abc import Hashable, Mapping
from typing import Any
from urllib.parse import urlsplit

from langchain_core.messages import BaseMessage, HumanMessage

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._logging import log_internal_error
from lanetrace_otel._masking import sanitize_name
from lanetrace_otel._providers.attribute_names import PREVIOUS_RESPONSE_ID
from lanetrace_otel._providers.price_context import update_price_context
from lanetrace_otel._providers.profiles import ProviderProfile, get_profile
from lanetrace_otel._providers.request_attributes import build_request_attributes, parse_token_count
from lanetrace_otel._providers.settings import (
    CACHE_KEY_FIELD,
    PREVIOUS_RESPONSE_FIELD,
    URL_FIELDS,
    Settings,
    collect_settings,
)
from lanetrace_otel._providers.types import ModelRequest, Route

MAX_TOOL_NAMES = 256
_DEFAULT_PORTS = {"http": 80, "https": 443}

# Requests that differ only in tools or sampling settings share a `Route`, and so share its cached prices.
_get_route = functools.lru_cache(maxsize=256)(Route)


def read_request(serialized: Any, metadata: Mapping[str, Any], parameters: Mapping[str, Any]) -> ModelRequest:
    """`parameters` is the callback's `invocation_params`."""
    provider = str(metadata.get("ls_provider") or "unknown")
    model_parameter = str(parameters.get("model") or parameters.get("model_name") or "")
    model = str(metadata.get("ls_model_name") or model_parameter)
    tool_names = _get_tool_names(tools) if (tools := parameters.get("tools")) else ()
    settings = collect_settings(provider, serialized, parameters, metadata)
    previous_response_id = settings.pop(PREVIOUS_RESPONSE_FIELD, None)  # unique to the call, so not in the cache key
    request = _build_request(provider, model, model_parameter, tool_names, *settings.items())
    if previous_response_id:
        attributes = {**request.attributes, PREVIOUS_RESPONSE_ID: sanitize_name(previous_response_id)}
        return dataclasses.replace(request, attributes=attributes)
    return request


def build_decision_message(request: Any) -> BaseMessage:
    """Represent the request to a decision model, which takes no messages, as a message."""
    return HumanMessage([{"type": "decision_request", "request": request}])


@functools.lru_cache(maxsize=256)
def _build_request(
    provider: str, model: str, model_parameter: str, tool_names: tuple[str, ...], *setting_items: tuple[str, Hashable]
) -> ModelRequest:
    settings = dict(setting_items)
    profile = get_profile("google_vertexai" if settings.get("vertexai") else provider)
    url = _get_url(settings, profile)
    masked_model = sanitize_name(model) if model else None
    attributes = build_request_attributes(settings, profile)
    stop_sequences = attributes.pop(names.STOP_SEQUENCES, ())
    if offered_tools := tuple(map(sanitize_name, tool_names)):
        attributes[names.OFFERED_TOOLS] = offered_tools
    return ModelRequest(
        provider=profile.name,
        model=masked_model,
        start_attributes=_build_start_attributes(profile.name, masked_model, url),
        attributes=attributes,
        offered_tools=offered_tools,
        stop_sequences=stop_sequences,
        route=_get_route(profile, url, _get_qualified_model(model, model_parameter, settings)),
        model_aliases=_get_model_aliases(model, model_parameter, settings),
        price_context=update_price_context((), settings),
        context_window=parse_token_count(settings.get("num_ctx")),
        has_one_hour_cache_ttl=settings.get("cache_ttl") == "1h",
        has_cache_key=CACHE_KEY_FIELD in settings,
        continues_last_response=settings.get("use_previous_response_id") is True,
    )


def _get_url(settings: Settings, profile: ProviderProfile) -> str | None:
    url = next((str(settings[field]) for field in URL_FIELDS if settings.get(field)), None)
    if url and profile.unused_url_prefix is not None and url.startswith(profile.unused_url_prefix):
        return None
    return url


def _build_start_attributes(provider: str, model: str | None, url: str | None) -> dict[str, Any]:
    attributes: dict[str, Any] = {names.PROVIDER: provider}
    if model:
        attributes[names.REQUEST_MODEL] = model
    host, port = _parse_host_and_port(url.strip()) if url else (None, None)
    if host:
        attributes[names.SERVER_ADDRESS] = sanitize_name(host)
        if port:
            attributes[names.SERVER_PORT] = port
    return attributes


def _parse_host_and_port(url: str) -> tuple[str | None, int | None]:
    try:
        parts = urlsplit(url if "//" in url else f"//{url}")
        return parts.hostname, parts.port or _DEFAULT_PORTS.get(parts.scheme)
    except ValueError:
        return None, None


def _get_qualified_model(model: str, model_parameter: str, settings: Settings) -> str | None:
    """Return the model name with its region or provider prefix, on which the price depends."""
    model_id = str(settings.get("model_id") or "")
    # With Bedrock's `base_model`, only `model_id` has the region.
    name = model_id if model and model in model_id else model_parameter or model
    if (prefix := settings.get("custom_llm_provider")) and not name.startswith(f"{prefix}/"):  # LiteLLM
        return f"{prefix}/{name}"
    return name or None


def _get_model_aliases(model: str, model_parameter: str, settings: Settings) -> tuple[str, ...]:
    aliases = (
        model,
        model_parameter,
        settings.get("model_id"),
        settings.get("deployment_name"),
        model.partition("/")[2],
        model.rpartition("/")[2],
    )
    return tuple(dict.fromkeys(str(alias).lower() for alias in aliases if alias))


def _get_tool_names(tools: Any) -> tuple[str, ...]:
    """`tools` holds tool definitions in any provider's format."""
    tool_names = []
    try:
        for tool in tools:
            if not isinstance(tool, dict):
                tool_names.append(str(getattr(tool, "name", type(tool).__name__)))
            elif function := tool.get("function") or tool.get("toolSpec"):
                tool_names.append(str(function.get("name")))
            elif name := tool.get("name"):
                tool_names.append(str(name))
            else:
                for spec in tool.get("function_declarations") or (tool,):
                    tool_names.append(str(spec.get("name") or spec.get("type") or next(iter(spec), "")))
    except Exception as error:
        log_internal_error(error, "_get_tool_names")
    return tuple(tool_names[:MAX_TOOL_NAMES])
