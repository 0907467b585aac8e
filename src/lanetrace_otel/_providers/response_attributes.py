"""Identifies a response and the model that produced it."""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._masking import sanitize_name
from lanetrace_otel._providers import attribute_names as model_names
from lanetrace_otel._providers.catalog import CatalogEntry, find_entry
from lanetrace_otel._providers.streams import remove_repetition
from lanetrace_otel._providers.types import Route

_SELF_HOSTED_FINGERPRINTS = ("fp_ollama", "vllm")
_SECOND_VERSION_PATTERN = re.compile(r"(?<=-\d\d-\d\d)-\d{4}-\d\d-\d\d$|(?<=-\d{4})-\d{4}$")
_RESPONSES_API_ID_PREFIX = "resp_"


class ResponseModel(NamedTuple):
    """What is constant among the responses of one model deployment."""

    name: str | None
    catalog_entry: CatalogEntry | None
    attributes: Mapping[str, str]


def resolve_model(route: Route, response_metadata: Mapping[str, Any]) -> ResponseModel:
    if not response_metadata:
        return _resolve_model(route, "", "", "")
    return _resolve_model(
        route,
        str(response_metadata.get("model_name") or response_metadata.get("model") or ""),
        str(response_metadata.get("system_fingerprint") or ""),
        str(response_metadata.get("service_tier") or ""),
    )


@functools.lru_cache(maxsize=256)
def _resolve_model(route: Route, raw_name: str, fingerprint: str, service_tier: str) -> ResponseModel:
    raw_name = remove_repetition(raw_name)
    if route.profile.appends_model_version:
        raw_name = _SECOND_VERSION_PATTERN.sub("", raw_name)
    name = sanitize_name(raw_name) if raw_name else None
    attributes = {names.RESPONSE_MODEL: name} if name else {}
    if route.profile.has_openai_attributes:
        if fingerprint:
            attributes[model_names.OPENAI_SYSTEM_FINGERPRINT] = sanitize_name(remove_repetition(fingerprint))
        if service_tier:
            attributes[model_names.OPENAI_RESPONSE_SERVICE_TIER] = sanitize_name(remove_repetition(service_tier))
    is_self_hosted = fingerprint.startswith(_SELF_HOSTED_FINGERPRINTS)  # even under the name of a paid model
    return ResponseModel(name, None if is_self_hosted else find_entry(route, name), attributes)


def build_response_attributes(
    route: Route, model: ResponseModel, response_metadata: Mapping[str, Any], message_id: str | None
) -> dict[str, Any]:
    attributes = {**model.attributes}
    response_id = str(response_metadata.get("id") or message_id or "")
    if response_id and not response_id.startswith("lc_"):  # LangChain generates an id if the provider sends none
        attributes[names.RESPONSE_ID] = sanitize_name(response_id)
    if route.profile.has_openai_attributes and "model_provider" in response_metadata:  # only chat models set it
        is_responses_api = response_metadata.get("object") == "response" or response_id.startswith(
            _RESPONSES_API_ID_PREFIX
        )
        attributes[model_names.OPENAI_API_TYPE] = "responses" if is_responses_api else "chat_completions"
    if previous_id := response_metadata.get("previous_interaction_id"):  # Gemini's Interactions API
        attributes[model_names.PREVIOUS_RESPONSE_ID] = sanitize_name(previous_id)
    return attributes


def find_last_response_id(prompt: Sequence[BaseMessage]) -> str | None:
    """Return the id that ChatOpenAI sends as `previous_response_id` with `use_previous_response_id=True`."""
    for message in reversed(prompt):
        response_id = str(message.response_metadata.get("id"))
        if message.type in ("ai", "AIMessageChunk") and response_id.startswith(_RESPONSES_API_ID_PREFIX):
            return sanitize_name(response_id)
    return None
