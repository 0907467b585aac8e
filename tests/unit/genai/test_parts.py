"""The fields of messages and their parts."""

import json

import pytest
from langchain_core.messages import FunctionMessage, HumanMessage

from lanetrace_otel._genai.parts import encode_message
from support.masking_forms import create_run_policy


@pytest.mark.parametrize(
    "block",
    [
        {"type": "image", "url": "https://example.com/a.png", "mime_type": "image/png"},
        {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png", "media_type": "image/png"}},
    ],
)
def test_uri_part_has_mime_type(block):
    assert parse_encoded_message(create_run_policy(), HumanMessage([block]))["parts"] == [
        {"type": "uri", "modality": "image", "uri": "https://example.com/a.png", "mime_type": "image/png"}
    ]


def parse_encoded_message(content, message):
    return json.loads(encode_message(content, message, 500))


def test_message_name_is_recorded_and_redacted():
    content = create_run_policy(redact=lambda text: text.replace("Ada", "[name]"))
    assert parse_encoded_message(content, HumanMessage("Hi", name="Ada L"))["name"] == "[name] L"
    assert "name" not in parse_encoded_message(content, HumanMessage("Hi"))


def test_function_message_is_tool_call_response():
    message = parse_encoded_message(create_run_policy(), FunctionMessage("Sunny", name="weather"))
    assert message["role"] == "tool"
    assert message["parts"] == [{"type": "tool_call_response", "id": None, "response": "Sunny"}]
