"""Secrets with no name beside them: the environment's, and those that the run has contained before."""

import json
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from lanetrace_otel import Limits, flush
from lanetrace_otel._content import ContentPolicy
from lanetrace_otel.testing import call
from support.agents import (
    build_agent,
    build_constant_tool,
    build_deep_agent,
    build_sub_agent,
    build_task_call,
    get_message_text,
)
from support.masking_forms import create_run_policy

VALUE = "9f86d081884c7d659a2feaa0c55ad015"


def build_fetch_agent(text, **options):
    return build_agent(call("fetch"), "Ok.", tools=[build_constant_tool(text)], options=options)


def get_last_result(traced):
    return traced.named("execute_tool fetch")[-1].attributes["gen_ai.tool.call.result"]


def test_variable_changed_after_first_run_is_masked(traced, run, monkeypatch):
    agent = build_fetch_agent(f"{VALUE} {VALUE[::-1]}")
    run(agent)
    assert get_last_result(traced) == f"{VALUE} {VALUE[::-1]}"
    monkeypatch.setenv("BILLING_API_TOKEN", VALUE)
    run(agent)
    assert get_last_result(traced) == f"[masked] {VALUE[::-1]}"
    monkeypatch.setenv("BILLING_API_TOKEN", f'"{VALUE[::-1]}"\r')
    run(agent)
    assert get_last_result(traced) == f"{VALUE} [masked]"


def test_variable_added_during_run_is_masked(monkeypatch):
    content = create_run_policy()
    monkeypatch.setenv("BILLING_API_TOKEN", VALUE)
    assert content.sanitize_text(VALUE, 500) == "[masked]"


@pytest.mark.parametrize("text", [f"Commit {VALUE}", f"Keep the key safe. Commit {VALUE}"])
def test_clean_text_cache_does_not_bypass_known_secrets(text):
    assert create_run_policy().sanitize_text(text, 500) == text
    content = create_run_policy()
    content.sanitize_text(f"password={VALUE}", 500)
    assert content.sanitize_text(text, 500) == text.replace(VALUE, "[masked]")
    assert create_run_policy().sanitize_text(text, 500) == text


def test_environment_secret_is_not_exported(http_receiver, monkeypatch):
    monkeypatch.setenv("BILLING_API_TOKEN", VALUE)
    options = {**http_receiver.options, "metadata_keys": ["note"]}
    agent = build_agent(call("weather", city=VALUE), call("broken", reason=VALUE), options=options, system_prompt=VALUE)
    with pytest.raises(RuntimeError):
        agent.invoke({"messages": VALUE}, {"metadata": {"note": VALUE}})
    assert flush()
    assert len(http_receiver.spans) == 5
    assert VALUE.encode() not in b"".join(request.SerializeToString() for request in http_receiver.requests)


@pytest.mark.parametrize(
    ("name", "value", "printed"),
    [
        ("DATABASE_URL", f"postgres://app:{VALUE}@db/app", VALUE),
        ("OTEL_EXPORTER_OTLP_HEADERS", f"Authorization=Basic {VALUE}", VALUE),
        ("DB_PASSWORD", 'a"b/c d+é', json.dumps('a"b/c d+é')[1:-1]),
        ("DB_PASSWORD", 'a"b/c d+é', quote('a"b/c d+é', safe="")),
        ("DB_PASSWORD", "correcthorsebattery", "correcthorsebattery"),
    ],
)
def test_environment_secret_is_masked_in_common_encodings(monkeypatch, name, value, printed):
    monkeypatch.setenv(name, value)
    assert create_run_policy().sanitize_text(f"Saw {printed} there", 500) == "Saw [masked] there"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("POSTGRES_PASSWORD", "postgres"),
        ("API_TOKEN", "x1"),
        ("PWD", "/home/ada/project2"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/etc/app/account.json"),
        ("TOKEN_URL", "https://login.example/token"),
        ("GIT_COMMIT", VALUE),
    ],
)
def test_short_words_paths_and_ordinary_variables_are_unchanged(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert create_run_policy().sanitize_text(f"Saw {value} there", 500) == f"Saw {value} there"


@pytest.mark.parametrize("length", [32, 129, 3000])
def test_truncation_never_reveals_part_of_known_value(monkeypatch, length):
    value = "".join(f"Z{n}" for n in range(length))[:length]
    monkeypatch.setenv("SIGNING_KEY", value)
    content = create_run_policy()
    for before in range(0, 900, 7):
        assert "Z" not in content.sanitize_text("." * before + value + "." * 900, 500)
        assert "Z" not in content.sanitize_text(value * 3 + "." * before + value, 500)


@pytest.mark.parametrize(
    "first",
    [
        f"password={VALUE}",
        f"Authorization: Basic {VALUE}",
        {"api_key": VALUE},
        {"auth": ["bob", VALUE]},
        {"argv": ["--password", VALUE]},
    ],
)
def test_learned_secret_is_masked_only_in_its_run(traced, run, first):
    steps = [call("fetch", note=first), call("again"), f"It is {VALUE}"]
    run(build_agent(*steps, tools=[build_constant_tool("Done"), build_constant_tool(VALUE, "again")]))
    assert VALUE not in str([span.attributes for span in traced.spans])
    assert get_message_text(traced.roots[0], "gen_ai.output.messages") == "It is [masked]"
    run(build_fetch_agent(VALUE))
    assert get_last_result(traced) == VALUE


def test_runs_of_one_agent_share_no_secrets(traced):
    echo = build_agent(lambda messages: messages[-1].content)
    echo.invoke({"messages": f"password={VALUE}"})
    echo.invoke({"messages": VALUE})
    assert get_message_text(traced.roots[1], "gen_ai.output.messages") == VALUE


@pytest.mark.parametrize("color", ["", "\x1b[31m"], ids=["plain", "split by a color"])
def test_resent_message_masks_newly_learned_secret(traced, color):
    build_fetch_agent(f"password={VALUE}").invoke({"messages": f"Is {VALUE[:3]}{color}{VALUE[3:]} right?"})
    assert VALUE[3:] not in traced.named("chat scripted")[1].attributes["gen_ai.input.messages"]


def test_sub_agents_share_known_secrets_of_run(traced):
    scout = build_sub_agent("scout", f"Found {VALUE}")
    build_deep_agent(build_task_call("scout"), "Ok.", subagents=[scout]).invoke({"messages": f"token: {VALUE}"})
    recorded = str([span.attributes for span in traced.spans])
    assert "Found [masked]" in recorded
    assert VALUE not in recorded


def test_secret_is_masked_before_its_name_in_same_value():
    content = create_run_policy()
    assert (
        content.build_json_attribute({"id": VALUE, "password": VALUE}, 500) == '{"id":"[masked]","password":"[masked]"}'
    )
    assert create_run_policy().sanitize_text(f"id {VALUE}\npassword={VALUE}", 500) == "id [masked]\npassword=[masked]"


@pytest.mark.extended
def test_known_secret_count_is_bounded_across_threads():
    content = create_run_policy()
    secrets = [f"{VALUE}{n:04}" for n in range(2000)]
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda secret: content.sanitize_text(f"pwd={secret}", 500), secrets)) == {"pwd=[masked]"}
    assert sum(content.sanitize_text(secret, 500) == "[masked]" for secret in secrets) == 256


def test_shared_policy_learns_no_secrets():
    shared = ContentPolicy(Limits())
    assert shared.sanitize_text(f"pwd={VALUE}", 500) == "pwd=[masked]"
    assert shared.sanitize_text(VALUE, 500) == VALUE
