"""Business values, error messages and pagination tokens are kept, and secrets under the same names are not."""

import json

import pytest

from support.masking_forms import SECRET, create_run_policy, read_forms, sanitize_arguments, sanitize_text

EVERYDAY_NAMES = ["token", "authorization", "cookie", "pass", "secret", "credentials", "auth", "sell_token"]


def test_business_forms_are_unchanged_as_text():
    forms = read_forms("business")
    assert list(map(sanitize_text, forms)) == forms


def test_business_forms_are_unchanged_as_structures():
    forms = [form for form in read_forms("business") if form.startswith(('{"', "[{"))]
    assert len(forms) > 100
    assert [json.loads(sanitize_arguments(form)) for form in forms] == list(map(json.loads, forms))


@pytest.mark.parametrize("name", EVERYDAY_NAMES)
@pytest.mark.parametrize(
    "secret",
    ["hunter2", "changeme", "my-secret-value", "Winter-2026", "xkqjzwpv", "correct horse battery staple", "8302917465"],
)
def test_weak_secret_under_everyday_name_is_masked(name, secret):
    encoded = json.dumps({name: secret})
    assert json.loads(sanitize_text(encoded)) == json.loads(sanitize_arguments(encoded)) == {name: "[masked]"}


@pytest.mark.parametrize(
    "template",
    [
        '{"password": "§"}',
        '{"access_token": "§"}',
        '{"pagerduty_token": "§"}',
        '{"webhook_secret": "§"}',
        '{"user": "ann", "pass": "§"}',
        '{"auth": ["ann", "§"]}',
        '{"name": "pass", "value": "§"}',
        "TOKEN=§",
        "secret=§",
        'token = "§"',
        "db:\n  pass: §",
        "login --token §",
        "Authorization: Basic §",
    ],
)
def test_plain_word_is_masked_where_context_indicates_a_credential(template):
    text = template.replace("§", "banana")
    for sanitize in (sanitize_text, sanitize_arguments) if text.startswith("{") else (sanitize_text,):
        assert "[masked]" in sanitize(text)
        assert "banana" not in sanitize(text)


@pytest.mark.parametrize("key", ["next_page_token", "cursor"])
@pytest.mark.parametrize("secret", [f"sk-{SECRET}", f"eyJhbGciOiJIUzI1NiJ9.e30.{SECRET}", f"EAA{SECRET * 2}"])
def test_well_known_format_is_masked_under_pagination_key(key, secret):
    encoded = json.dumps({key: secret})
    assert json.loads(sanitize_text(encoded)) == json.loads(sanitize_arguments(encoded)) == {key: "[masked]"}


def test_kept_value_does_not_become_known_secret():
    content = create_run_policy()
    content.build_json_attribute({"authorization": "insufficient_funds"}, 500)
    assert content.sanitize_text("Reason: insufficient_funds", 500) == "Reason: insufficient_funds"


def test_number_that_only_its_key_marks_as_secret_is_masked():
    assert sanitize_arguments('{"pin": 1234, "cvv": 123, "amount": 1234}') == (
        '{"pin":"[masked]","cvv":"[masked]","amount":1234}'
    )
