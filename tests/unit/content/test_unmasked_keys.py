"""The `unmasked_keys` option."""

import json

import pytest

from lanetrace_otel._content import ContentPolicy, Limits, normalize_unmasked_keys
from support.masking_forms import SECRET, create_run_policy

TEXT = f"share_token={SECRET}"


@pytest.mark.parametrize(
    "value", [["share_token", "Key"], ("SHARE_TOKEN ", "key"), {"shareToken", "KEY"}, ' "share-token, key,"\r\n']
)
def test_spelling_of_keys_is_normalized(value):
    normalized = normalize_unmasked_keys(value)
    assert normalized == normalize_unmasked_keys(normalized) == {"sharetoken", "key"}


@pytest.mark.parametrize(
    ("value", "error_type"),
    [
        (True, TypeError),
        (b"token", TypeError),
        ({"token": True}, TypeError),
        ([1], TypeError),
        ([""], ValueError),
        ("*_token", ValueError),
        (["a,b"], ValueError),
    ],
)
def test_invalid_value_raises_error_that_names_parameter(value, error_type):
    with pytest.raises(error_type, match="unmasked_keys"):
        normalize_unmasked_keys(value)


@pytest.mark.parametrize(
    "value",
    [
        TEXT,
        f"SHARE_TOKEN={SECRET}",
        f"auth ok, shareToken: {SECRET}",
        f"id,share_token\n1,{SECRET}",
        {"share_token": SECRET, "note": "the password is long"},
        {"name": "share_token", "value": SECRET},
        {"argv": ["--share-token", SECRET]},
        {"body": json.dumps({"share_token": SECRET})},
    ],
)
def test_value_of_unmasked_key_is_kept_only_by_that_policy(value):
    assert json.loads(create_run_policy(["share_token"]).build_json_attribute(value, 500)) == value
    assert SECRET not in create_run_policy().build_json_attribute(value, 500)


def test_formats_known_values_and_other_keys_are_still_masked():
    content = create_run_policy("share_token")
    value = [{"share_token": f"sk-{SECRET[::-1]}"}, {"password": SECRET}, {"share_token": SECRET}]
    assert [list(item.values()) for item in content.sanitize_value(value, 500)] == [["[masked]"]] * 3


@pytest.mark.parametrize(
    ("outer_keys", "inner_keys", "is_kept"),
    [
        (["share_token"], None, True),
        (["share_token", "key"], ["share_token"], True),
        (["share_token"], [], False),
        (["key"], ["share_token"], False),
        (None, ["share_token"], False),
    ],
)
def test_inner_policy_can_only_remove_keys(outer_keys, inner_keys, is_kept):
    outer = create_run_policy(outer_keys)
    inner = outer.restrict(ContentPolicy(Limits(), None, inner_keys))
    if "share_token" in (outer_keys or ()):
        assert outer.sanitize_text(TEXT, 500) == TEXT
    assert inner.sanitize_text(TEXT, 500) == (TEXT if is_kept else "share_token=[masked]")
