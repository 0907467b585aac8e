"""The options of the middleware, `instrument()` and `score()`, validated."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from lanetrace_otel._content import ContentPolicy, Limits, Redactor, is_capture_enabled, normalize_unmasked_keys
from lanetrace_otel._environment import clean_setting, get_env_string
from lanetrace_otel._export.destination import DestinationResolver
from lanetrace_otel._export.options import ExportOptions
from lanetrace_otel._masking import sanitize_name
from lanetrace_otel._providers import Prices, load_catalog

DEFAULT_PROGRESS_SECONDS = 30.0

_EXPORT_OPTIONS = ("url", "api_key", "headers", "protocol", "timeout", "project", "output_file")
_NO_LIMITS = Limits(**{field.name: None for field in dataclasses.fields(Limits)})
# The options in which a wrong type would pass unnoticed, such as the string "false".
_OPTION_TYPES: dict[str, tuple[Any, str]] = {
    "capture_content": (bool, "bool"),
    "flush_on_end": (bool, "bool"),
    "headers": (Mapping, "a mapping"),
    "metadata_keys": (Iterable, "a list of strings"),
    "limits": (Limits, "Limits"),
    "redact": (Callable, "a function"),
    "prices": (Mapping | bool, "a mapping, bool"),
}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TracingConfig:
    """One instance serves any number of runs. docs/options.md explains the options."""

    run_name: str | None
    orchestrator: str | None
    project: str | None
    resolver: DestinationResolver
    has_own_destination: bool
    flush_on_end: bool
    progress_seconds: float  # 0 for never
    metadata_keys: tuple[str, ...]
    prices: Prices | None
    has_price_option: bool
    capture_content: bool | None
    limits: Limits | None
    redact: Redactor | None
    unmasked_keys: frozenset[str] | None

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> TracingConfig:
        """An option that is missing or None has its default. Raises TypeError or ValueError for an invalid one."""
        options = {name: value for name, value in options.items() if value is not None}
        for name, (expected_type, description) in _OPTION_TYPES.items():
            if name in options and not isinstance(options[name], expected_type):
                raise TypeError(f"{name} must be {description} or None, got {type(options[name]).__name__}")
        export = ExportOptions(**{name: options.get(name) for name in _EXPORT_OPTIONS})
        load_catalog()  # it has the context windows too, so it is needed even with prices off
        prices = options.get("prices", True)
        return cls(
            run_name=sanitize_name(options["run_name"]) if "run_name" in options else None,
            orchestrator=sanitize_name(options["orchestrator"]) if "orchestrator" in options else None,
            project=sanitize_name(options["project"]) if options.get("project") else None,
            resolver=DestinationResolver(export, options.get("tracer_provider"), options.get("meter_provider")),
            has_own_destination=export.has_own_destination or "tracer_provider" in options,
            flush_on_end=options.get("flush_on_end", bool(get_env_string("AWS_LAMBDA_FUNCTION_NAME"))),
            progress_seconds=_parse_progress(options.get("progress", True)),
            metadata_keys=_parse_metadata_keys(options.get("metadata_keys", ())),
            prices=None if prices is False else Prices({} if prices is True else prices),
            has_price_option="prices" in options,
            capture_content=options.get("capture_content"),
            limits=options.get("limits"),
            redact=options.get("redact"),
            unmasked_keys=normalize_unmasked_keys(options.get("unmasked_keys")),
        )

    @functools.cached_property
    def content(self) -> ContentPolicy | None:
        """Resolved at the first run, so that an environment that is loaded after the agent is built still counts."""
        if self.capture_content or (self.capture_content is None and is_capture_enabled()):
            return ContentPolicy(self.limits or Limits(), self.redact, self.unmasked_keys)
        return None

    @functools.cached_property
    def restriction(self) -> ContentPolicy | None:
        """What these options add to those of the run around them. Limits that nobody chose lower nothing."""
        if self.content is None or self.limits:
            return self.content
        return ContentPolicy(_NO_LIMITS, self.redact, self.unmasked_keys)

    @property
    def restricts_comments(self) -> bool:
        """Whether these options would record less of a score's comment than the defaults do."""
        limits = self.limits or Limits()
        lowest_limit = min(filter(None, (limits.message, limits.attribute_bytes)), default=None)
        is_lowered = lowest_limit is not None and lowest_limit < (Limits().message or 0)
        return self.capture_content is False or self.redact is not None or is_lowered


def _parse_progress(option: object) -> float:
    if isinstance(option, bool):
        return DEFAULT_PROGRESS_SECONDS if option else 0
    if not (isinstance(option, int | float) and 0.01 <= option <= 86_400):
        raise ValueError(f"progress must be a number of seconds from 0.01 to 86,400, or False; got {option!r}")
    return option


def _parse_metadata_keys(option: Iterable[str]) -> tuple[str, ...]:
    keys = tuple(map(clean_setting, clean_setting(option).split(",")) if isinstance(option, str) else option)
    if not all(isinstance(key, str) for key in keys):
        raise TypeError(f"metadata_keys must contain only strings, got {keys!r}")
    return keys
