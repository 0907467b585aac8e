"""The channel by which a compiled graph carries the options of its middleware."""

from collections.abc import Sequence
from typing import Any, Self

from langgraph.channels import BaseChannel
from langgraph.errors import EmptyChannelError

from lanetrace_otel._config import TracingConfig


class MarkerChannel(BaseChannel[None, None, None]):
    """It is always empty, so it is in no state, stream or checkpoint. docs/architecture.md says why it is no hook."""

    ValueType = UpdateType = type(None)

    def __init__(self, config: TracingConfig) -> None:
        super().__init__(type(None))
        self.config = config

    def from_checkpoint(self, checkpoint: Any) -> Self:
        return self

    def copy(self) -> Self:
        return self

    def get(self) -> None:
        raise EmptyChannelError

    def is_available(self) -> bool:
        return False

    def update(self, values: Sequence[None]) -> bool:
        return False


def get_marker_config(channel: object) -> TracingConfig | None:
    return channel.config if type(channel) is MarkerChannel else None
