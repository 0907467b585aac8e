"""The settings that a run is recorded with, and the rules for whose options apply."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._config import TracingConfig
from lanetrace_otel._content import ContentPolicy
from lanetrace_otel._export.destination import Destination
from lanetrace_otel._framework.pii import PiiRedactor
from lanetrace_otel._providers import Prices
from lanetrace_otel._runtime import get_runtime
from lanetrace_otel._tracing.open_operations import OpenOperations
from lanetrace_otel._tracing.run_metadata import build_run_attributes


class Instrumentation:
    """The options of `instrument()`, while it is on."""

    survives_fork = True

    def __init__(self) -> None:
        self.config: TracingConfig | None = None

    def set_config(self, config: TracingConfig | None) -> None:
        self.config = config


def get_instrumented_config() -> TracingConfig | None:
    return get_runtime().get_service(Instrumentation).config


class ForeignValues(NamedTuple):
    """The metadata and tags that a shared worker's context passes on from a run with another destination."""

    metadata: Mapping[str, Any]
    tags: Sequence[str]

    def filter_metadata(self, metadata: Mapping[str, Any]) -> Mapping[str, Any]:
        if not self.metadata:
            return metadata
        return {key: value for key, value in metadata.items() if value is not self.metadata.get(key)}


NO_FOREIGN_VALUES = ForeignValues({}, ())


@dataclass(slots=True, eq=False)
class RunScope:
    """Resolved once for each agent or workflow run, and shared by the calls that it makes."""

    config: TracingConfig  # the options that chose `destination`
    destination: Destination
    content: ContentPolicy | None
    prices: Prices | None
    attributes: dict[str, Any]  # of every span
    metadata_keys: tuple[str, ...]
    foreign_values: ForeignValues
    open_operations: OpenOperations  # the process's
    is_from_middleware: bool  # and not from `instrument()`
    # The graph is not traced itself. It has a span only so that the traced agents in it share a trace.
    is_join_only: bool = False
    # The work started after the call that spawned it had ended, so it may belong to another tenant.
    is_late: bool = False
    redactors: tuple[PiiRedactor, ...] = ()  # they are part of `content`
    restrictions: tuple[ContentPolicy | None, ...] = ()  # likewise; from the options of inner middleware

    @classmethod
    def create(
        cls,
        config: TracingConfig,
        destination: Destination,
        metadata: Mapping[str, Any],
        *,
        foreign_values: ForeignValues = NO_FOREIGN_VALUES,
        is_join_only: bool = False,
    ) -> RunScope:
        instrumented = get_instrumented_config()
        content = config.content and config.content.create_run_policy()
        if content and instrumented and instrumented is not config:
            content = content.restrict(instrumented.restriction)
        return cls(
            config,
            destination,
            content,
            config.prices,
            build_run_attributes(config, foreign_values.filter_metadata(metadata)),
            config.metadata_keys,
            foreign_values,
            get_runtime().get_service(OpenOperations),
            is_from_middleware=config is not instrumented,
            is_join_only=is_join_only,
        )

    def create_nested_scope(self, inner_config: TracingConfig | None, metadata: Mapping[str, Any]) -> RunScope:
        """An inner middleware can hide content and add attributes. It cannot reveal more, or send it elsewhere."""
        nested = copy.replace(self, attributes=dict(self.attributes))
        if inner_config:
            nested._apply_inner_config(inner_config, self.foreign_values.filter_metadata(metadata))
        return nested

    def create_late_scope(self) -> RunScope:
        return copy.replace(self, content=None, is_late=True)

    def set_agent_name(self, name: str) -> None:
        self.attributes[names.AGENT_NAME] = name

    def restrict_content(self, restriction: ContentPolicy | None) -> None:
        if self.content and (restricted := self.content.restrict(restriction)) is not self.content:
            self.content = restricted
            self.restrictions += (restriction,)

    def add_redactors(self, redactors: Iterable[PiiRedactor]) -> None:
        for redactor in redactors:
            if redactor not in self.redactors:
                self.redactors += (redactor,)
                self.content = self.content and self.content.with_redactor(redactor)

    def share_known_secrets(self, workflow: RunScope) -> None:
        """Mask here what the other agents of `workflow` have recorded, and the reverse."""
        if self.content and workflow.content:
            self.content = self.content.create_run_policy(workflow.content)

    def get_policy_for(self, origin: RunScope | None) -> ContentPolicy | None:
        """Return the policy for an error or interrupt that arose in `origin`, which is None for untraced code."""
        if origin is None or origin.is_join_only or origin.destination != self.destination:
            return None
        return origin.content and origin.content.restrict(self.content)

    def restrict_by_origins(
        self, policy: ContentPolicy | None, origins: Iterable[RunScope | None]
    ) -> ContentPolicy | None:
        """Return `policy` for text that may come from any of `origins`."""
        for origin in origins:
            origin_policy = self.get_policy_for(origin)
            policy = policy and origin_policy and origin_policy.restrict(policy)
        return policy

    def _apply_inner_config(self, config: TracingConfig, metadata: Mapping[str, Any]) -> None:
        self.restrict_content(config.restriction)
        self.attributes = build_run_attributes(config, metadata) | self.attributes
        self.metadata_keys += config.metadata_keys
        if config.has_price_option:
            self.prices = config.prices
