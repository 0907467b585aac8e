"""A response that fails validation is a failed model call, and the next is its second attempt."""

import itertools
import json

import pytest
from langchain.agents.middleware import (
    ModelCallLimitMiddleware,
    ModelFallbackMiddleware,
    ModelRetryMiddleware,
    PIIMiddleware,
    wrap_model_call,
)
from langchain.agents.structured_output import ProviderStrategy, StructuredOutputValidationError, ToolStrategy
from langchain_core.messages import AIMessage
from pydantic import BaseModel

from lanetrace_otel.testing import ScriptedModel, call
from support.agents import ASK_WEATHER, build_agent, parse_attribute


class Forecast(BaseModel):
    degrees: int


INVALID = (1, "invalid_output")
VALID = (None, None)
STRATEGIES = {
    "tool": (ToolStrategy(Forecast), lambda degrees: call("Forecast", degrees=degrees)),
    "tool, raising": (ToolStrategy(Forecast, handle_errors=False), lambda degrees: call("Forecast", degrees=degrees)),
    "provider": (ProviderStrategy(Forecast), lambda degrees: json.dumps({"degrees": degrees})),
}


def build_sequential_script(*responses):
    """Return a script that counts its calls, because a retry receives the same messages."""
    remaining_responses = itertools.chain(responses, itertools.repeat(responses[-1]))
    return lambda messages: next(remaining_responses)


def build_retry(max_retries):
    return ModelRetryMiddleware(max_retries=max_retries, initial_delay=0)


def get_attempts(traced):
    chats = [span for span in traced.spans if span.name.startswith("chat")]
    for chat in chats:
        assert (chat.error is not None) == (chat.attributes["lanetrace.outcome"] == "error")
    return [(chat.attributes.get("lanetrace.attempt"), chat.attributes.get("error.type")) for chat in chats]


def get_end_reason_and_status(traced):
    return tuple(traced.roots[0].attributes[f"lanetrace.run.{name}"] for name in ("end_reason", "status"))


@pytest.mark.parametrize("capture_content", [True, False])
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_invalid_responses_are_numbered_attempts(traced, run, strategy, capture_content):
    response_format, build_response = STRATEGIES[strategy]
    script = build_sequential_script(ASK_WEATHER, build_response("warm"), build_response("hot"), build_response(20))
    run(
        build_agent(
            script,
            response_format=response_format,
            before=[build_retry(2)],
            options={"capture_content": capture_content},
        )
    )
    assert get_attempts(traced) == [VALID, INVALID, (2, "invalid_output"), (3, None)]
    assert get_end_reason_and_status(traced) == ("answered", "completed")
    assert any("warm" in str(span) for span in traced.spans) == capture_content


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_invalid_responses_and_errors_share_attempt_count(traced, run, strategy):
    response_format, build_response = STRATEGIES[strategy]
    script = build_sequential_script(TimeoutError(), build_response("warm"), TimeoutError(), build_response(20))
    run(build_agent(script, response_format=response_format, before=[build_retry(3)]))
    assert get_attempts(traced) == [(1, "TimeoutError"), (2, "invalid_output"), (3, "TimeoutError"), (4, None)]


@pytest.mark.parametrize("retries", [0, 1])
@pytest.mark.parametrize("strategy", ["tool, raising", "provider"])
def test_exhausted_retries_have_end_reason_model_failed(traced, run, strategy, retries):
    response_format, build_response = STRATEGIES[strategy]
    run(build_agent(build_response("warm"), response_format=response_format, before=[build_retry(retries)]))
    assert get_attempts(traced) == [INVALID, (2, "invalid_output")][: retries + 1]
    assert get_end_reason_and_status(traced) == ("model_failed", "failed")
    assert traced.roots[0].attributes["error.type"] == "invalid_output"


@pytest.mark.parametrize("strategy", ["tool, raising", "provider"])
def test_validation_error_has_end_reason_raised(traced, run, strategy):
    response_format, build_response = STRATEGIES[strategy]
    with pytest.raises(StructuredOutputValidationError):
        run(build_agent(build_response("warm"), response_format=response_format))
    assert get_attempts(traced) == [INVALID]
    assert get_end_reason_and_status(traced) == ("raised", "failed")


def test_fallback_after_invalid_response_is_second_attempt(traced, run):
    fallback = ModelFallbackMiddleware(ScriptedModel('{"degrees": 20}'))
    run(build_agent("Warm.", response_format=ProviderStrategy(Forecast), before=[fallback]))
    assert get_attempts(traced) == [INVALID, (2, None)]


def test_multiple_structured_responses_are_invalid(traced, run):
    parallel_calls = [call("Forecast", degrees=1), call("Forecast", degrees=2)]
    run(
        build_agent(
            parallel_calls, response_format=ToolStrategy(Forecast), before=[ModelCallLimitMiddleware(run_limit=2)]
        )
    )
    assert get_attempts(traced) == [INVALID, (2, "invalid_output")]
    assert get_end_reason_and_status(traced) == ("limit", "completed")


def test_invalid_response_is_recorded_after_redaction(traced, run):
    invalid = AIMessage("Ask ann@example.com", tool_calls=[{**call("Forecast", degrees="warm"), "id": "1"}])
    pii_middleware = PIIMiddleware("email", apply_to_output=True)
    run(
        build_agent(
            invalid, call("Forecast", degrees=20), response_format=ToolStrategy(Forecast), before=[pii_middleware]
        )
    )
    first = traced.roots[0].children[0]
    assert parse_attribute(first, "gen_ai.output.messages")[0]["parts"][1]["arguments"] == {"degrees": "warm"}
    assert "ann@example.com" not in str(traced.spans)


@pytest.mark.parametrize("judge_position", ["before", "after"])
def test_judge_call_is_not_an_attempt(traced, judge_position):
    @wrap_model_call
    def consult_judge(request, handler):
        response = handler(request) if judge_position == "after" else None
        ScriptedModel("Safe").invoke(request.messages)
        return response or handler(request)

    build_agent('{"degrees": 20}', response_format=ProviderStrategy(Forecast), before=[consult_judge]).invoke(
        {"messages": "Hi"}
    )
    assert get_attempts(traced) == [VALID, VALID]


def test_valid_response_replaced_by_guardrail_is_not_error(traced):
    @wrap_model_call
    def refuse(request, handler):
        handler(request)
        return AIMessage("I cannot say.")

    build_agent('{"degrees": 20}', response_format=ProviderStrategy(Forecast), before=[refuse]).invoke(
        {"messages": "Hi"}
    )
    assert get_attempts(traced) == [VALID]
