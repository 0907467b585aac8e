"""Custom middleware that passes, rewrites or blocks messages, and assertions on the resulting content."""

import pytest
from langchain.agents.middleware import AgentMiddleware
from langchain_core.tools import tool

ADDRESS = "ada@example.com"
REPLACEMENT = "CLEAN"
OMITTED = "lanetrace.content.omitted"
INPUT = "gen_ai.input.messages"
OUTPUT = "gen_ai.output.messages"
RESULT = "gen_ai.tool.call.result"
HOOKS = ["before_agent", "before_model", "wrap_model_call", "after_model", "wrap_tool_call", "after_agent"]


def pass_message(message):
    return message


def rewrite_message(message):
    if ADDRESS not in message.text:
        return message
    return message.model_copy(update={"content": message.text.replace(ADDRESS, REPLACEMENT)})


def block_message(message):
    if ADDRESS in message.text:
        raise PermissionError("Blocked")
    return message


ACTIONS = {"pass": pass_message, "rewrite": rewrite_message, "block": block_message}


def build_middleware(hook, transform=pass_message):
    """Return a middleware whose only `hook` applies `transform` to each message that it sees, sync and async."""

    def update_state(self, state, runtime):
        changed = [new for old in state["messages"] if (new := transform(old)) is not old]
        return {"messages": changed} if changed else None

    def transform_request(request):
        return request.override(messages=[transform(message) for message in request.messages])

    def transform_response(response):
        message = transform(response.result[0])
        return response if message is response.result[0] else message

    def transform_result(result):
        message = result.update["messages"][-1] if hasattr(result, "update") else result
        transformed = transform(message)
        return result if transformed is message else transformed

    if hook == "wrap_model_call":
        return build_wrapper(hook, transform_request, transform_response)
    if hook == "wrap_tool_call":
        return build_wrapper(hook, after=transform_result)
    return type(f"Custom_{hook}", (AgentMiddleware,), {hook: update_state, "__module__": __name__})()


def build_wrapper(hook, before=lambda request: request, after=lambda result: result):
    """Return a middleware whose `wrap_*` hook computes `after(handler(before(request)))`, sync and async."""

    def wrap_call(self, request, handler):
        return after(handler(before(request)))

    async def wrap_async_call(self, request, handler):
        return after(await handler(before(request)))

    namespace = {hook: wrap_call, f"a{hook}": wrap_async_call, "__module__": __name__}
    return type(f"Custom_{hook}", (AgentMiddleware,), namespace)()


def build_agent_tool(agent, name="ask"):
    return tool(name, description="Run a sub-agent.")(
        lambda: agent.invoke({"messages": "Subtask"})["messages"][-1].text
    )


def build_failing_tool(text, name="lookup"):
    def raise_lookup_error():
        raise LookupError(text)

    return tool(name, description="Raise LookupError.")(raise_lookup_error)


def serialize_span(span):
    return str((span.attributes, span.error, span.events))


def find_spans_with_text(traced, text=ADDRESS):
    """Return the names of the spans that contain `text`. At least one span must have been captured."""
    spans = traced.spans
    assert spans
    return [span.name for span in spans if text in serialize_span(span)]


def get_omissions(traced):
    return [(span.name, span.attributes[OMITTED]) for span in traced.spans if OMITTED in span.attributes]


def parametrize_modes(*default_modes):
    """Run a test in each mode of the `run` fixture. Modes outside `default_modes` are marked `extended`."""
    modes = [
        pytest.param(mode, marks=[] if mode in default_modes else pytest.mark.extended)
        for mode in ("invoke", "ainvoke", "stream", "astream", "astream_events")
    ]
    return pytest.mark.parametrize("run", modes, indirect=True)
