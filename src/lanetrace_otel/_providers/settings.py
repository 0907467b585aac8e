"""Collects the settings of a call as hashable values, from the client's constructor and the call's parameters."""

import ast
import contextlib
import re
from collections.abc import Hashable, Mapping
from typing import Any

from lanetrace_otel._providers.price_context import PRICE_CONTEXT_FIELDS
from lanetrace_otel._providers.profiles import PROVIDERS_WITH_SETTINGS_IN_REPR
from lanetrace_otel._providers.request_attributes import ATTRIBUTE_FIELDS, OUTPUT_FORMAT_FIELDS, parse_output_format

type Settings = dict[str, Hashable]

MAX_LIST_ITEMS = 16
MAX_REPR_LENGTH = 8192
MAX_CACHED_REPRS = 256

URL_FIELDS = (  # by precedence: a subclass of ChatOpenAI has `openai_api_base` in addition to its own field
    "azure_endpoint",
    "endpoint_url",
    "endpoint",
    "base_url",
    "api_base",
    "anthropic_api_url",
    "openrouter_api_base",
    "groq_api_base",
    "xai_api_base",
    "together_api_base",
    "fireworks_api_base",
    "openai_api_base",
)
CACHE_KEY_FIELD = "prompt_cache_key"
PREVIOUS_RESPONSE_FIELD = "previous_response_id"

# Dicts of further request parameters.
_CONTAINER_FIELDS = frozenset(
    ("model_kwargs", "extra_body", "options", "generation_config", "additional_model_request_fields")
)
# For each field whose value can be a dict: its relevant keys, and the setting that each one holds.
_DICT_FIELDS = {
    "cache_control": {"ttl": "cache_ttl"},
    "guardrail_config": {"guardrailIdentifier": "guardrailIdentifier"},
    "guardrailConfig": {"guardrailIdentifier": "guardrailIdentifier"},
    "output_config": {"effort": "reasoning_effort", "format": "output_format", "textFormat": "output_format"},
    "performance_config": {"latency": "performance_config"},
    "prompt": {"id": "prompt_id", "version": "prompt_version"},
    "reasoning": {"effort": "reasoning"},
    "reasoning_effort": {"effort": "reasoning_effort"},
    "service_tier": {"type": "service_tier"},
    "serviceTier": {"type": "service_tier"},
    "text": {"format": "output_format"},
    "thinking_config": {"thinking_level": "thinking_level"},
}
_URL_FIELD_SET = frozenset(URL_FIELDS)
_SCALAR_TYPES = frozenset((str, int, float, bool))
_SCALAR_REQUEST_FIELDS = ATTRIBUTE_FIELDS | PRICE_CONTEXT_FIELDS | {"num_ctx", "cache_ttl", PREVIOUS_RESPONSE_FIELD}
_CLIENT_FIELDS = {"model_id", "deployment_name", "vertexai", "custom_llm_provider", "use_previous_response_id"}
_SCALAR_FIELDS = _SCALAR_REQUEST_FIELDS | _CLIENT_FIELDS
_REQUEST_FIELDS = _SCALAR_REQUEST_FIELDS | {CACHE_KEY_FIELD, *_DICT_FIELDS}
_ALL_FIELDS = _REQUEST_FIELDS | _CLIENT_FIELDS | _CONTAINER_FIELDS | _URL_FIELD_SET
_METADATA_FIELDS = frozenset(("ls_temperature", "ls_max_tokens", "ls_stop"))

_REPR_FIELD_PATTERN = re.compile(r"[( ](\w{1,40})=('[^'\\]{0,300}'|-?[\d.]{1,20}|\['[^\]]{0,300}\])(?=, |\)$)")
_REPR_FIELDS = frozenset(
    (
        *URL_FIELDS,
        "top_p",
        "top_k",
        "seed",
        "stop",
        "reasoning",
        "num_predict",
        "num_ctx",
        "format",
        "custom_llm_provider",
    )
)
_URL_SECRETS_PATTERN = re.compile(r"(?<=//).*@|[?#].*", re.DOTALL)

_settings_by_repr_hash: dict[int, Settings] = {}  # the repr itself is not retained because it may contain a secret


def collect_settings(
    provider: str, serialized: Any, parameters: Mapping[str, Any], metadata: Mapping[str, Any]
) -> Settings:
    """Many clients omit their URL and settings from `parameters`, so `serialized` supplies the defaults."""
    settings: Settings = {}
    if serialized:
        if provider in PROVIDERS_WITH_SETTINGS_IN_REPR and (client_repr := serialized.get("repr")):
            settings.update(_get_repr_settings(client_repr))
        elif constructor_arguments := serialized.get("kwargs"):
            _add_settings(settings, constructor_arguments, _ALL_FIELDS)
    _add_settings(settings, parameters, _ALL_FIELDS)
    _add_settings(settings, metadata, _METADATA_FIELDS)
    return settings


def _add_settings(settings: Settings, source: Mapping[str, Any], fields: frozenset[str]) -> None:
    for field in filter(fields.__contains__, source):
        if (value := source[field]) is None:
            continue
        if type(value) in _SCALAR_TYPES and field in _SCALAR_FIELDS:
            settings[field] = value
        elif field in _URL_FIELD_SET:
            settings[field] = _remove_url_secrets(value) if isinstance(value, str) else None
        elif value:
            _add_converted_setting(settings, field, value)


def _add_converted_setting(settings: Settings, field: str, value: Any) -> None:
    if field in OUTPUT_FORMAT_FIELDS:
        settings[field] = parse_output_format(value)
    elif isinstance(value, dict):
        if field in _CONTAINER_FIELDS:
            _add_settings(settings, value, _REQUEST_FIELDS)
        for key, setting in _DICT_FIELDS.get(field, {}).items():
            if type(item := value.get(key)) is str:
                settings[setting] = item
            elif item:
                _add_converted_setting(settings, setting, item)
    elif field == CACHE_KEY_FIELD:
        settings[field] = True  # its value differs for each conversation
    elif field in _SCALAR_FIELDS:
        if isinstance(value, list | tuple):
            settings[field] = tuple(map(str, value[:MAX_LIST_ITEMS]))
        elif isinstance(value, str):  # a member of a string enum
            settings[field] = str.__str__(value)


def _remove_url_secrets(url: str) -> str:
    """Remove the credentials, query and fragment."""
    return _URL_SECRETS_PATTERN.sub("", url) if "@" in url or "?" in url or "#" in url else url


def _get_repr_settings(client_repr: str) -> Settings:
    if (settings := _settings_by_repr_hash.get(hash(client_repr))) is None:
        if len(_settings_by_repr_hash) >= MAX_CACHED_REPRS:
            _settings_by_repr_hash.clear()
        settings = _settings_by_repr_hash[hash(client_repr)] = _parse_repr(client_repr)
    return settings


def _parse_repr(client_repr: str) -> Settings:
    arguments = {}
    for field, literal in _REPR_FIELD_PATTERN.findall(client_repr[:MAX_REPR_LENGTH]):
        if field in _REPR_FIELDS:
            with contextlib.suppress(ValueError, SyntaxError):
                arguments[field] = ast.literal_eval(literal)
    settings: Settings = {}
    _add_settings(settings, arguments, _REPR_FIELDS)
    return settings
