"""An internal error drops at most an attribute or a span, and is logged once."""

import logging

from langchain_core.messages import AIMessage, HumanMessage
from opentelemetry.sdk.trace.sampling import Decision, StaticSampler

from lanetrace_otel.testing import ScriptedModel
from support.agents import build_agent


def pop_logged_errors(caplog):
    error_messages = [record.getMessage() for record in caplog.records if record.levelno == logging.ERROR]
    caplog.clear()  # otherwise the `clean_process` fixture fails the test
    return error_messages


def test_sampler_error_drops_only_its_span(traced, run, caplog):
    class FailingSampler(StaticSampler):
        def should_sample(self, context, trace_id, name, *args):
            if name.startswith("chat"):
                raise RuntimeError(name)
            return super().should_sample(context, trace_id, name, *args)

    traced.tracer_provider.sampler = FailingSampler(Decision.RECORD_AND_SAMPLE)
    assert run(build_agent())["messages"][-1].text == "Sunny."
    assert traced.tree() == "invoke_agent Orchestrator\n  execute_tool weather"
    (error_message,) = pop_logged_errors(caplog)
    assert error_message.startswith("RuntimeError in")
    assert "chat scripted" not in error_message  # an exception message may contain content


def test_unreadable_message_is_logged_and_keeps_spans(traced, caplog):
    question = HumanMessage("Hi")
    question.content = 42

    class InputIgnoringModel(ScriptedModel):
        def _generate(self, messages, *args, **kwargs):
            return super()._generate([HumanMessage("Hi")], *args, **kwargs)

    build_agent(model=InputIgnoringModel("Hello")).invoke({"messages": [question]})
    assert traced.tree() == "invoke_agent Orchestrator\n  chat scripted"
    assert pop_logged_errors(caplog)


def test_unreadable_response_metadata_keeps_usage_and_output(traced, caplog):
    usage = {"input_tokens": 3, "output_tokens": 1, "total_tokens": 4}
    response = AIMessage("Hi", usage_metadata=usage, response_metadata={"incomplete_details": 5})
    build_agent(model=ScriptedModel(response)).invoke({"messages": "Hi"})
    chat_attributes = traced.spans[1].attributes
    assert {"gen_ai.usage.input_tokens", "gen_ai.output.messages"} <= chat_attributes.keys()
    assert len(pop_logged_errors(caplog)) == 1


def test_unreadable_search_results_keep_cost(traced, caplog):
    usage = {"input_tokens": 3, "output_tokens": 1, "total_tokens": 4}
    response = AIMessage("Hi", usage_metadata=usage, response_metadata={"grounding_metadata": 5})
    build_agent(model=ScriptedModel(response, model="gpt-4o", provider="openai")).invoke({"messages": "Hi"})
    assert traced.roots[0].attributes["lanetrace.total.cost_usd"] > 0
    assert pop_logged_errors(caplog)
