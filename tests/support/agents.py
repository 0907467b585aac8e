"""Agent factories, span accessors and a subprocess runner for tests."""

import atexit
import functools
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_core.tools import tool

from lanetrace_otel import LaneTraceMiddleware
from lanetrace_otel.testing import ScriptedModel, call

ROOT = Path(__file__).parents[2]


@tool
def weather(city: str) -> str:
    """Tell the weather."""
    return f"Sunny in {city}"


@tool
def broken(reason: str = "no luck") -> str:
    """Always fail."""
    raise RuntimeError(reason)


ASK_WEATHER = call("weather", city="Oslo")


def build_task_call(name):
    return call("task", subagent_type=name, description="Look it up")


def build_agent(*script, tools=(weather, broken), before=(), after=(), options=None, **kwargs):
    """Return a traced agent. The default `script` is one tool call and one answer, which gives four spans."""
    model = kwargs.pop("model", None) or ScriptedModel(*(script or (ASK_WEATHER, "Sunny.")))
    return create_agent(model, tools, middleware=[*before, LaneTraceMiddleware(**options or {}), *after], **kwargs)


def build_sub_agent(name, *script, **spec):
    return {"name": name, "description": name, "system_prompt": name, "model": ScriptedModel(*script), **spec}


def build_deep_agent(*script, tools=(weather, broken), options=None, **kwargs):
    middleware = [LaneTraceMiddleware(**options or {})]
    return create_deep_agent(ScriptedModel(*script), tools, name="lead", middleware=middleware, **kwargs)


def build_constant_tool(value, name="fetch"):
    return tool(name, description="Return a value.")(lambda: value)


class AroundTools(AgentMiddleware):
    """Wraps tool calls. A result from `before(request)` skips the tool; `after(result)` replaces the tool's result."""

    def __init__(self, before=lambda request: None, after=lambda result: result):
        self.before = before
        self.after = after

    def wrap_tool_call(self, request, handler):
        return self.before(request) or self.after(handler(request))

    async def awrap_tool_call(self, request, handler):
        return self.before(request) or self.after(await handler(request))


def dedent_lines(text):
    return textwrap.dedent(text).strip()


def get_single(items):
    (item,) = items
    return item


def parse_attribute(span, attribute_name):
    return json.loads(span.attributes[attribute_name])


def get_message_text(span, attribute_name):
    return parse_attribute(span, attribute_name)[-1]["parts"][0]["content"]


@functools.cache
def get_refusing_endpoint():
    """Return a loopback URL that refuses connections. Its port stays reserved until this process exits."""
    # Subprocesses import this module, and must not load grpc and protobuf through `support.receivers`.
    from support.receivers import reserve_port

    reservation = reserve_port()
    atexit.register(reservation.close)
    return f"http://127.0.0.1:{reservation.getsockname()[1]}"


def run_python(code, *arguments, env=None, launcher=(), wait=True, stdin=None):
    """Run `code` in a subprocess that can import `support`. Its OTLP endpoint refuses connections unless one is set."""
    command = [*launcher, sys.executable, "-c", textwrap.dedent(code), *arguments]
    python_path = os.pathsep.join(filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": python_path, **(env or {})}
    if not environment.get("OTEL_EXPORTER_OTLP_ENDPOINT"):
        environment["OTEL_EXPORTER_OTLP_ENDPOINT"] = get_refusing_endpoint()
    options = {"env": environment, "text": True}
    if not wait:
        return subprocess.Popen(command, stdin=stdin, stdout=subprocess.PIPE, **options)
    result = subprocess.run(command, capture_output=True, timeout=300, check=False, **options)
    assert result.returncode == 0, result.stderr
    return result
