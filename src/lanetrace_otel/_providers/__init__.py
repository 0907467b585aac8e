"""The request, response, token usage and cost of a model call, read from each provider's format."""

from lanetrace_otel._providers.catalog import load_catalog
from lanetrace_otel._providers.finish_reasons import get_finish_reason
from lanetrace_otel._providers.prices import Prices
from lanetrace_otel._providers.request import build_decision_message, read_request
from lanetrace_otel._providers.response import read_response
from lanetrace_otel._providers.streams import has_output
from lanetrace_otel._providers.types import ModelRequest, ModelResponse, ServerTool, UsageReport
from lanetrace_otel._providers.usage import Usage, round_cost

__all__ = [
    "ModelRequest",
    "ModelResponse",
    "Prices",
    "ServerTool",
    "Usage",
    "UsageReport",
    "build_decision_message",
    "get_finish_reason",
    "has_output",
    "load_catalog",
    "read_request",
    "read_response",
    "round_cost",
]
