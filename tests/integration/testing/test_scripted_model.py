import pytest
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage
from langchain_core.tools import StructuredTool

from lanetrace_otel import LaneTraceMiddleware
from lanetrace_otel.testing import ScriptedModel


def test_tool_schemas_count_as_input_tokens(traced, run):
    verbose_tool = StructuredTool.from_function(lambda: "", name="search", description="x" * 40_000)
    run(create_agent(ScriptedModel("Done"), [verbose_tool], middleware=[LaneTraceMiddleware()]))
    (model_call,) = traced.named("chat scripted")
    assert 10_000 < model_call.attributes["gen_ai.usage.input_tokens"] < 10_050


@pytest.mark.parametrize("content", ["x" * 400, [{"type": "text", "text": "x" * 200}] * 2], ids=["string", "blocks"])
def test_four_characters_of_message_text_count_as_one_token(content):
    response = ScriptedModel("Done").invoke([HumanMessage(content)])
    assert response.usage_metadata["input_tokens"] == 101
