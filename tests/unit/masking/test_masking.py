"""The masking rules."""

import base64
import json
import random
import re
import string

import pytest

from lanetrace_otel._content import ContentPolicy, Limits
from lanetrace_otel._masking import is_secret_key, mask_text
from support.agents import ROOT
from support.masking_forms import (
    SECRET,
    SECRETS_BY_TYPE,
    TEXTS_WITH_SECRET,
    is_leaked,
    read_forms,
    sanitize_arguments,
    sanitize_text,
)


@pytest.mark.parametrize("secret", TEXTS_WITH_SECRET)
def test_secret_is_masked_and_surrounding_text_is_kept(secret):
    masked = mask_text(f"Before {secret}\nAfter")
    assert SECRET[-8:] not in masked
    assert re.fullmatch(r"Before (?s:.*)\[masked\].*\nAfter", masked)


@pytest.mark.parametrize(
    "text",
    [
        'max_tokens=100, {"input_tokens": 5, "token_count": 7, "author": "Ada", "key": "title"}',
        "The secret: travel light. Reset your password today; the token expired.",
        "The bearer of bad news sold bearer instruments.",
        "task-3f2a9c1d4e5b6a7f8091 is a risk-assessment-of-the-quarter",
        "http://localhost:8080/users/@ada and https://example.com:443",
        '{"password": null, "auth": false}',
        "def set_cookie(self, cookie, value: str): The token value: see the docs",
        '[{"name": "sort_key", "value": "date"}, {"name": "city", "value": "Oslo"}]',
        "sort_key=date primary_key: id --max-tokens 5 the key: value",
        "if token == expected: compass=north",
        "550e8400-e29b-41d4-a716-446655440000 секрет 秘密",
    ],
)
def test_ordinary_text_is_unchanged(text):
    assert mask_text(text) == text


@pytest.mark.parametrize("secret", SECRETS_BY_TYPE.values(), ids=SECRETS_BY_TYPE)
def test_every_form_is_masked_with_every_secret_type(secret):
    assert [form for form in read_forms("secret") if is_leaked(sanitize_text, form, secret)] == []
    assert [form for form in read_forms("arguments") if is_leaked(sanitize_arguments, form, secret)] == []


@pytest.mark.extended
def test_generated_secrets_are_masked_in_nearly_every_form():
    generator = random.Random(1)
    factories = [
        lambda: "".join(generator.choices(string.ascii_letters + string.digits, k=24)),
        lambda: generator.randbytes(16).hex(),
        lambda: base64.b64encode(generator.randbytes(32)).decode(),
    ]
    for generate in factories:
        assert (
            sum(is_leaked(sanitize_text, form, generate()) for form in read_forms("secret"))
            < len(read_forms("secret")) / 100
        )


def test_ordinary_forms_are_unchanged():
    assert [sanitize_text(text) for text in read_forms("ordinary")] == read_forms("ordinary")


@pytest.mark.extended
@pytest.mark.parametrize("offset", range(0, 70, 3))
def test_masking_is_independent_of_offset(offset):
    padding = "." * offset + "\n" * 6
    assert [form for form in read_forms("secret") if is_leaked(sanitize_text, padding + form, "Tr0ub4dor&3")] == []


@pytest.mark.parametrize(
    "line",
    [
        'password="never closed',
        "password={'never': 'closed'",
        "password: correct horse battery staple",
        "DB_PASSWORD=a))b'c",
        f"-----BEGIN PRIVATE KEY-----\n{SECRET}",
    ],
)
def test_unterminated_value_is_masked_to_end_of_line(line):
    assert re.fullmatch(r'(\w+[=:] ?"?)?\[masked\]\nThe next line', mask_text(f"{line}\nThe next line"))


@pytest.mark.parametrize("length", [3, 500])
def test_every_row_under_keyword_header_is_masked(length):
    table = "user,password,city\n" + "ann,swordfish,Oslo\n" * length
    assert mask_text(table) == table.replace("swordfish", "[masked]")


@pytest.mark.parametrize(
    "pair",
    [
        {"name": "DB_PASSWORD", "value": SECRET},
        {"VALUE": SECRET, "selector": "#password"},
        {"Name": "/prod/api-key", "Type": "SecureString", "Value": SECRET},
    ],
)
def test_value_is_masked_when_sibling_field_names_a_secret(pair):
    ordinary = {"name": "city", "value": "Oslo"}
    recorded = json.loads(ContentPolicy(Limits()).build_json_attribute([pair, ordinary], 500))
    assert recorded == [{key: "[masked]" if value == SECRET else value for key, value in pair.items()}, ordinary]


def test_keyword_in_sibling_field_masks_only_the_secret():
    arguments = {"subject": "Your password", "body": f"Hello, it is {SECRET} now", "tags": ["pwd=x1", "urgent"]}
    assert json.loads(sanitize_arguments(json.dumps(arguments))) == {
        "subject": "Your password",
        "body": "Hello, it is [masked] now",
        "tags": ["pwd=[masked]", "urgent"],
    }


@pytest.mark.extended
def test_cyclic_graph_with_secret_keys_terminates():
    nodes = [{} for _ in range(30)]
    for node in nodes:
        node.update({f"pwd{n}": other for n, other in enumerate(nodes)})
    assert set(json.loads(ContentPolicy(Limits()).build_json_attribute(nodes[0], 2000)).values()) == {"[masked]"}


def test_documented_example_matches_masking_output():
    recorded = re.search(r"```text\n(.*?)```", (ROOT / "docs/privacy.md").read_text(), re.DOTALL)[1]
    assert mask_text(recorded.replace("[masked]", "hunter2hunter2")) == recorded


@pytest.mark.parametrize("step", [11, pytest.param(1, marks=pytest.mark.extended)])
def test_truncation_never_separates_value_from_name(step):
    pairs = [{"value": SECRET, "tags": ["a"] * 9, "name": "DB_PASSWORD"}] * 8
    for limit in range(3, 800, step):
        assert SECRET[:3] not in ContentPolicy(Limits()).build_json_attribute(pairs, limit)


def test_data_url_without_data_is_unchanged():
    code = 'url = f"data:image/png;base64,{encoded_bytes_of_the_picture}"'
    assert ContentPolicy(Limits()).sanitize_text(code, 500) == code


@pytest.mark.parametrize("text", ["--auth a1", "pwd is a1", "pwd=a1"])
def test_secret_in_very_short_text_is_masked(text):
    assert mask_text(text) == text.replace("a1", "[masked]")


def test_is_secret_key_classifies_names():
    secret = ["password", "Password2", "apiKey", "X-API-Key", "client_secret", "refreshToken", "aws_secret_access_key"]
    ordinary = ["max_tokens", "token_count", "key", "author", "secretary", "passengers", "sort_key", "bypass"]
    assert [key for key in secret + ordinary if is_secret_key(key)] == secret


@pytest.mark.parametrize("step", [29, pytest.param(1, marks=pytest.mark.extended)])
@pytest.mark.parametrize("secret", TEXTS_WITH_SECRET)
def test_truncation_never_reveals_part_of_secret(secret, step):
    content = ContentPolicy(Limits())
    long_secret = "password=" + "y" * 300 + " "  # masking it brings later text into view
    for text in (f"{secret} {'z' * 400}", f"{long_secret}{secret} {'z' * 400}"):
        for limit in range(3, 420, step):
            assert SECRET[:3] not in content.sanitize_text(text, limit)


@pytest.mark.parametrize("secret", TEXTS_WITH_SECRET)
def test_secret_on_line_after_base64_image_is_masked(secret):
    wrapped_image = "data:image/png;base64," + ("A" * 76 + "\n") * 3
    recorded = ContentPolicy(Limits()).sanitize_text(wrapped_image + secret, 500)
    assert recorded.startswith("[image/png, ")
    assert SECRET[:4] not in recorded


@pytest.mark.extended
@pytest.mark.parametrize(
    "unit",
    [
        "password",
        "password=",
        'token="\\',
        "sk-",
        "://a:",
        "://",
        "bearer ",
        "eyJ",
        "-----BEGIN PRIVATE KEY",
        "secret_",
        "pwd={",
        "pwd: |\n ",
        "curl -u ",
        "key>a",
        "pass is ",
        "input_value=,",
        "token value:",
        "data:;base64,",
        "\\",
        '"\\n',
        "token a1b2c3d4 ",
        "token/",
        "secrets:\n ",
        "a,password\n",
        "kind: Secret\n",
        "\x1b[",
        "mysql ",
        'pwd=["',
        "pwd=a ",
        "pwd=a,",
        "pwd=,",
        'Cookie: a="',
        "A_B=",
        "data:\nkind: Secret\n---\n",
        "admin:",
        "key a1b2c3,",
    ],
)
def test_adversarial_text_is_masked_in_linear_time(unit):
    """At this length a quadratic rule would take hours. The benchmark measures the growth."""
    content = ContentPolicy(Limits(attribute_bytes=None))
    assert content.sanitize_text(unit * (300_000 // len(unit)), 10**6)


def test_ordinary_forms_are_unchanged_in_arguments():
    files = [{"path": "notes", "content": f"Some notes\n{text}\n"} for text in read_forms("ordinary")]
    assert [json.loads(sanitize_arguments(json.dumps(file))) for file in files] == files
