"""Maps the settings of a request to span attributes."""

from collections.abc import Callable, Mapping
from typing import Any

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._masking import sanitize_name
from lanetrace_otel._providers import attribute_names as model_names
from lanetrace_otel._providers.profiles import ProviderProfile

_INT64_LIMIT = 2**63


def _parse_float(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and abs(value) < _INT64_LIMIT else None


def _parse_int(value: Any) -> int | None:
    return None if _parse_float(value) is None else int(value)


def parse_token_count(value: object) -> int | None:
    return value if type(value) is int and 0 < value < _INT64_LIMIT else None


def _parse_choice_count(value: object) -> int | None:
    return None if value == 1 else parse_token_count(value)


def _parse_name(value: object) -> str | None:
    return sanitize_name(value) if isinstance(value, str) else None


def _parse_flag(value: object) -> bool | None:
    return True if value is True else None


def _parse_stop_sequences(value: object) -> tuple[str, ...] | None:
    sequences = (value,) if isinstance(value, str) else value
    return tuple(map(sanitize_name, sequences)) if sequences and isinstance(sequences, tuple) else None


def parse_output_format(value: object) -> str | None:
    """Every format but plain text is JSON: a schema, a class, `json_object` or a MIME type."""
    if not value:
        return None
    format_type = value.get("type") if isinstance(value, dict) else value
    return "text" if isinstance(format_type, str) and format_type.startswith("text") else "json"


def _parse_output_modality(value: object) -> str | None:
    modalities = str(value).lower()
    if "audio" in modalities:
        return "speech"
    return "image" if "image" in modalities else None


OUTPUT_FORMAT_FIELDS = ("response_format", "response_mime_type", "output_format", "format")

type _Parser = Callable[[Any], object]

# Each attribute, the parser of its value, and the names that clients give to the setting.
_ATTRIBUTES: tuple[tuple[str, _Parser, tuple[str, ...]], ...] = (
    (model_names.TEMPERATURE, _parse_float, ("ls_temperature", "temperature")),
    (
        model_names.MAX_TOKENS,
        parse_token_count,
        ("ls_max_tokens", "max_tokens", "max_completion_tokens", "max_output_tokens", "num_predict"),
    ),
    (model_names.TOP_P, _parse_float, ("top_p",)),
    (model_names.TOP_K, _parse_int, ("top_k",)),
    (model_names.SEED, _parse_int, ("seed", "random_seed")),
    (model_names.FREQUENCY_PENALTY, _parse_float, ("frequency_penalty",)),
    (model_names.PRESENCE_PENALTY, _parse_float, ("presence_penalty",)),
    (model_names.CHOICE_COUNT, _parse_choice_count, ("n", "candidate_count")),
    (model_names.REASONING_LEVEL, _parse_name, ("reasoning_effort", "reasoning", "thinking_level")),
    (model_names.PROMPT_NAME, _parse_name, ("prompt_id",)),
    (model_names.PROMPT_VERSION, _parse_name, ("prompt_version",)),
    (model_names.BEDROCK_GUARDRAIL_ID, _parse_name, ("guardrailIdentifier",)),
    (names.STOP_SEQUENCES, _parse_stop_sequences, ("ls_stop", "stop", "stop_sequences")),
    (names.REQUEST_STREAM, _parse_flag, ("stream", "streaming")),
    (names.OUTPUT_TYPE, parse_output_format, OUTPUT_FORMAT_FIELDS),
    (names.OUTPUT_TYPE, _parse_output_modality, ("modalities", "response_modalities")),
)
_ATTRIBUTE_BY_FIELD = {field: (name, parser) for name, parser, fields in _ATTRIBUTES for field in fields}
ATTRIBUTE_FIELDS = frozenset(_ATTRIBUTE_BY_FIELD)


def build_request_attributes(settings: Mapping[str, object], profile: ProviderProfile) -> dict[str, Any]:
    """If several fields of `settings` map to one attribute, the last one takes precedence."""
    attributes: dict[str, Any] = {}
    for field in filter(ATTRIBUTE_FIELDS.__contains__, settings):
        name, parse_value = _ATTRIBUTE_BY_FIELD[field]
        if (value := parse_value(settings[field])) is not None:
            attributes[name] = value
    service_tier = _parse_name(settings.get("service_tier"))
    if profile.has_openai_attributes and service_tier and service_tier != "auto":
        attributes[model_names.OPENAI_REQUEST_SERVICE_TIER] = service_tier
    return attributes
