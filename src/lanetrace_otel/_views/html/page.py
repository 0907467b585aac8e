"""Renders the templates, with the styles and scripts inline under a content security policy."""

import base64
import hashlib
import re
from collections.abc import Iterable
from functools import cache
from importlib import resources
from typing import TYPE_CHECKING

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from lanetrace_otel._views import formatting
from lanetrace_otel._views.html import appearance
from lanetrace_otel._views.html.details import serialize_details
from lanetrace_otel._views.html.diagrams import build_sequence, build_waterfall
from lanetrace_otel._views.html.span_index import SpanIndex
from lanetrace_otel._views.html.usage import build_usage_tables
from lanetrace_otel._views.model import entries
from lanetrace_otel._views.model.outcomes import describe_ending

if TYPE_CHECKING:
    from lanetrace_otel._views.trace import Trace

_STYLE_NAMES = ("base", "icons", "layout", "conversation", "waterfall", "sequence", "usage", "details")
_SCRIPT_NAMES = ("details", "navigation", "search", "events")
_CHUNK_SIZE = 40  # rows in one `.chunk` element, which the browser lays out only near the viewport
_SURROGATE = re.compile("[\ud800-\udfff]")


def render_page(trace: Trace) -> str:
    """Return a complete HTML document that makes no request. Write it as UTF-8."""
    span_index = SpanIndex(trace)
    page = (
        _create_environment()
        .get_template("page.html")
        .render(
            trace=trace,
            span_index=span_index,
            has_content=any(map(appearance.has_content, span_index.spans)),
            waterfalls=[build_waterfall(root, span_index) for root in trace.roots],
            sequence=build_sequence(trace.roots),
            usage_tables=build_usage_tables(trace),
            span_data=serialize_details(span_index),
        )
    )
    return _SURROGATE.sub("\ufffd", page)  # JSON can hold unpaired surrogates, and UTF-8 cannot


def render_notebook_frame(trace: Trace) -> str:
    """Return the page in a sandboxed frame, which shares no styles, ids or origin with the notebook."""
    return _create_environment().get_template("notebook_frame.html").render(title=trace.title, page=render_page(trace))


@cache
def _create_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {
        "cost": formatting.format_cost,
        "count": formatting.format_count,
        "duration": formatting.format_duration,
        "line": formatting.format_line,
        "number": appearance.format_number,
        "time": appearance.format_timestamp,
        "ending": describe_ending,
        "ending_color": appearance.get_ending_color,
        "label_color": appearance.get_label_color,
        "icon": appearance.get_icon,
        "color": appearance.get_color,
    }
    environment.tests |= {
        "message_entry": lambda entry: isinstance(entry, entries.MessageEntry),
        "model_call_entry": lambda entry: isinstance(entry, entries.ModelCallEntry),
        "tool_call_entry": lambda entry: isinstance(entry, entries.ToolCallEntry),
        "agent_entry": lambda entry: isinstance(entry, entries.AgentEntry),
    }
    style = _read_assets(f"styles/{name}.css" for name in _STYLE_NAMES)
    script = _read_assets(f"scripts/{name}.js" for name in _SCRIPT_NAMES)
    environment.globals |= {
        "style": Markup(style),
        "script": Markup(script),
        "policy": _build_policy(style, script),
        "CHUNK_SIZE": _CHUNK_SIZE,
    }
    return environment


def _read_assets(paths: Iterable[str]) -> str:
    return "\n".join(resources.read_text(__package__, path, encoding="utf-8") for path in paths)


def _build_policy(style: str, script: str) -> str:
    directives = (
        "default-src 'none'",
        f"script-src {_compute_hash_source(script)}",
        f"style-src {_compute_hash_source(style)}",
        "style-src-attr 'unsafe-inline'",  # the positions of bars and arrows
        "img-src data:",
        "base-uri 'none'",
        "form-action 'none'",
        "require-trusted-types-for 'script'",
        "trusted-types deferred-view",
    )
    return "; ".join(directives)


def _compute_hash_source(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
