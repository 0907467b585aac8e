"""What redactors receive."""

import json
import re

import pytest

from support.masking_forms import create_run_policy

ADDRESS = "ada.lovelace@example.com"
CARD = 4111111111111111


def redact(text):
    return re.sub(r"\b[\w.]+@\w+\.com\b|\b\d{16}\b", "[pii]", text)


def test_keys_and_numbers_are_redacted():
    value = {ADDRESS: 1, f"b.{ADDRESS}": 2, CARD: [CARD, float(CARD), 2027]}
    assert create_run_policy(redact=redact).sanitize_value(value, 500) == {
        "[pii]": 1,
        "[pii] (2)": 2,
        "[pii] (3)": ["[pii]", "[pii].0", 2027],
    }


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_strings_inside_json_text_are_redacted(depth):
    def encode(text):
        for _ in range(depth):
            text = json.dumps({"body": text}, separators=(",", ":"))
        return text

    sanitized = create_run_policy(redact=redact).sanitize_text(encode(f"Card:\n{CARD}\n{ADDRESS}"), 500)
    assert sanitized == encode("Card:\n[pii]\n[pii]")


def test_json_text_stays_valid_when_number_is_redacted():
    sanitized = create_run_policy(redact=redact).sanitize_result(json.dumps({"card": CARD}), 500)
    assert json.loads(sanitized) == {"card": "[pii]"}


@pytest.mark.parametrize("prefix", ["", f"{'x' * 300}@example.com ", '{"a": "' + f"\\n{ADDRESS}" * 20 + "\\n"])
@pytest.mark.parametrize("address", [ADDRESS, "ada.lovelace\\u0040example.com"])
def test_truncation_never_reveals_part_of_address(prefix, address):
    content = create_run_policy(redact=redact)
    text = f"{prefix}{address if prefix.startswith('{') else ADDRESS} {'z ' * 400}"
    results = [content.sanitize_text(text, limit) for limit in range(3, 600)]
    assert "[pii]" in results[-1]
    assert [result for result in results if "ada" in result] == []


def test_recurring_text_is_redacted_once_in_each_run():
    received = []
    for _ in range(2):
        content = create_run_policy().with_redactor(lambda text: received.append(text) or text)
        assert content.sanitize_text("Hello", 500) == content.sanitize_text("Hello", 240) == "Hello"
    assert received == ["Hello", "Hello"]


def test_redactor_that_returns_no_string_withholds_content():
    assert create_run_policy(redact=lambda text: None).sanitize_text("Hello", 500) == "[withheld]"
