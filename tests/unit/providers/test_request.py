"""`read_request` with settings that the clients in the provider table do not produce."""

import enum

import pytest

from lanetrace_otel._providers import read_request

METADATA = {"ls_provider": "openai", "ls_model_name": "gpt-4o"}


class Level(enum.StrEnum):
    HIGH = "high"


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({"max_tokens": 7}, {"gen_ai.request.max_tokens": 7}),
        ({"generation_config": {"top_p": 0.5}}, {"gen_ai.request.top_p": 0.5}),
        ({"thinking_level": Level.HIGH}, {"gen_ai.request.reasoning.level": "high"}),
        ({"output_config": {"textFormat": {"type": "json_schema"}}}, {"gen_ai.output.type": "json"}),
        ({"model_kwargs": {"response_format": dict}}, {"gen_ai.output.type": "json"}),
        ({"previous_response_id": "resp_1"}, {"gen_ai.request.previous_response.id": "resp_1"}),
    ],
)
def test_parameter_becomes_attribute(parameters, expected):
    assert read_request(None, METADATA, parameters).attributes == expected


@pytest.mark.parametrize("value", ["text", [{"a": []}], {"a": {"b"}}, object(), float("nan"), 2**70, True])
def test_invalid_setting_is_ignored(value):
    parameters = {"top_p": 0.5} | dict.fromkeys(("temperature", "seed", "n", "prompt", "text", "model_kwargs"), value)
    assert read_request(None, METADATA, parameters).attributes == {"gen_ai.request.top_p": 0.5}


def test_call_parameter_overrides_constructor_argument():
    request = read_request({"kwargs": {"reasoning": {"effort": "low"}}}, METADATA, {"reasoning": {"effort": "high"}})
    assert request.attributes == {"gen_ai.request.reasoning.level": "high"}


def test_calls_with_equal_dict_settings_share_request():
    requests = [
        read_request(None, METADATA, {"reasoning": {"effort": "low"}, "prompt_cache_key": key}) for key in ("a", "b")
    ]
    assert requests[0] is requests[1]


def test_previous_response_id_does_not_affect_later_calls():
    read_request(None, METADATA, {"seed": 1, "previous_response_id": "resp_1"})
    assert read_request(None, METADATA, {"seed": 1}).attributes == {"gen_ai.request.seed": 1}
