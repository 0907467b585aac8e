"""The attributes for a tool's result."""

import json

import pytest

from lanetrace_otel._genai.tool_content import encode_tool_result
from support.masking_forms import SECRETS_BY_TYPE, create_run_policy, is_leaked, read_forms

RESULT = "gen_ai.tool.call.result"
ORIGINAL_CHARS = "lanetrace.result.original_chars"


@pytest.mark.parametrize(
    "result",
    ["x " * 251, "wait… " * 200, "…" * 501, "pwd=a1 " * 70, json.dumps({"text": "wait… " * 200}, ensure_ascii=False)],
)
def test_truncated_result_has_original_length(result):
    attributes = encode_tool_result(create_run_policy(), result)
    assert len(attributes[RESULT]) <= 500
    assert attributes[ORIGINAL_CHARS] == len(result)


@pytest.mark.parametrize(
    "result", ["x" * 500, "Loading…", "pwd=" + "a1" * 300, '{"a": "wait…"}', [{"type": "text", "text": "wait…"}]]
)
def test_complete_result_has_no_original_length(result):
    assert encode_tool_result(create_run_policy(), result).keys() == {RESULT}


def test_original_length_of_structure_is_that_of_its_json():
    blocks = [{"type": "text", "text": "x " * 400}]
    assert encode_tool_result(create_run_policy(), blocks)[ORIGINAL_CHARS] == 827


def test_result_that_exceeds_only_attribute_bytes_is_valid_json_with_original_length():
    result = json.dumps({"text": "列" * 400, "id": 7}, ensure_ascii=False)
    attributes = encode_tool_result(create_run_policy(attribute_bytes=600), result)
    assert len(attributes[RESULT].encode()) <= 600
    assert json.loads(attributes[RESULT])["id"] == 7
    assert attributes[ORIGINAL_CHARS] == len(result)


@pytest.mark.parametrize(
    "fields",
    [
        {"body": "word " * 120},
        {"type": "document", "text": "word " * 9000},
        {"items": [{"id": index, "title": "word " * 9} for index in range(900)]},
        {f"field_{index}": "a value of thirty characters.." for index in range(18)},
    ],
)
def test_truncated_json_result_keeps_every_key(fields):
    result = fields | {"status": "error", "codes": [4, 5]}
    encoded = encode_tool_result(create_run_policy(), json.dumps(result))[RESULT]
    recorded = json.loads(encoded)
    assert 400 < len(encoded) <= 500
    assert list(recorded) == list(result)
    assert (recorded["status"], recorded["codes"]) == ("error", [4, 5])


def test_non_finite_numbers_are_strings_in_truncated_result():
    encoded = encode_tool_result(create_run_policy(), f'[NaN, 1e999, "{"x " * 400}"]')[RESULT]
    assert json.loads(encoded, parse_constant=pytest.fail)[:2] == ["NaN", "Infinity"]


@pytest.mark.parametrize("text", ["[INFO] " + "x " * 400, '{"a": "\ud83d' + "x " * 400 + '"}', "[" * 900 + "]" * 900])
def test_result_that_cannot_be_parsed_is_truncated_as_text(text):
    encoded = encode_tool_result(create_run_policy(), text)[RESULT]
    assert (len(encoded), encoded[:5], encoded[-1]) == (500, text[:5], "…")


@pytest.mark.parametrize("secret", SECRETS_BY_TYPE.values(), ids=SECRETS_BY_TYPE)
def test_json_forms_are_masked_in_truncated_result(secret):
    def sanitize_padded(text):
        return encode_tool_result(create_run_policy(), f'[{text}, "{"x " * 300}"]')[RESULT]

    forms = [form for form in read_forms("secret") + read_forms("arguments") if form.startswith('{"')]
    assert len(forms) > 100
    assert [form for form in forms if is_leaked(sanitize_padded, form, secret)] == []
