"""Jaeger and Tempo, against loopback servers that imitate them. tests/e2e/servers has the tests on a real Jaeger."""

import base64
import functools
import socket
from datetime import UTC, datetime

import pytest

from lanetrace_otel._masking import sanitize_name
from lanetrace_otel.query import InvalidTraceError, NotFoundError, SourceError, open_source
from lanetrace_otel.query._factory import create_source
from lanetrace_otel.query._source import Listener, ReadLimits
from support.commands import run_command
from support.query_backends import FakeJaeger, FakeTempo, QueryServer, Response
from support.trace_data import SECOND, START_TIME, build_root, build_run, build_span, build_tool_call

BACKENDS = {"jaeger-2.12": functools.partial(FakeJaeger, version="2.12"), "jaeger-2.24": FakeJaeger, "tempo": FakeTempo}
HOSTILE_TEXT = 'a" || true } \\ &q=1#%20 \n😀'


@pytest.fixture(params=BACKENDS.values(), ids=BACKENDS)
def start_backend(request):
    return request.param


def get_time(seconds):
    return datetime.fromtimestamp(START_TIME // SECOND + seconds, UTC)


def list_names(source, **options):
    return [run.run_name for run in source.find_runs(**options)]


def test_trace_thread_and_newest_run_are_read_under_a_base_path(start_backend):
    old_run = build_run(-6 * 86_400, name="old", CONVERSATION_ID="7")
    spans = [*old_run, *build_run(0, name="new", CONVERSATION_ID="7"), *build_run(5, name="other")]
    with start_backend([*spans, build_span("GET /", start=9)], base_path="/traces") as backend:
        source = open_source(backend.url + "/")
        assert [run.name for run in source.get_trace(old_run[0].trace_id.lstrip("0").upper()).runs] == ["old"]
        assert [run.name for run in source.get_thread(7).runs] == ["old", "new"]
        assert [run.name for run in source.get_newest_run().runs] == ["other"]
        assert list_names(source) == ["other", "new"]
        assert list_names(source, since="30d") == ["other", "new", "old"]
        with pytest.raises(NotFoundError, match=f"no trace {'f' * 32} in {backend.url}"):
            source.get_trace("f" * 32)


def test_empty_backend_has_no_runs(start_backend):
    with start_backend() as backend:
        assert open_source(backend.url).find_runs() == []


@pytest.mark.extended
def test_full_time_range_is_split_until_every_run_is_read_once(start_backend):
    roots = [build_root(str(index), start=index * 0.7, duration=3) for index in range(60)]
    with start_backend(roots) as backend:
        source = create_source(backend.url, {}, Listener(), ReadLimits(max_search_results=10))
        assert list_names(source) == [str(index) for index in reversed(range(60))]


def test_limit_stops_fetching_early_and_returns_the_newest(start_backend):
    roots = [build_root(str(index), start=index) for index in range(150)]
    late_score = build_span("evaluate helpful", roots[0], start=500, EVENT="score")
    with start_backend([*roots, late_score]) as backend:
        assert list_names(open_source(backend.url), limit=3) == ["149", "148", "147"]
    assert len(backend.requests) < 20


@pytest.mark.extended
def test_more_simultaneous_runs_than_the_limit_are_read_with_a_higher_limit():
    with FakeJaeger([build_root(duration=0) for _ in range(101)], version="2.12") as backend:
        assert len(open_source(backend.url).find_runs()) == 101


@pytest.mark.extended
def test_time_range_that_cannot_be_split_is_reported_as_incomplete(caplog):
    with FakeJaeger([build_root(duration=0) for _ in range(120)], version="2.12") as backend:
        source = create_source(backend.url, {}, Listener(), ReadLimits(max_search_results=110))
        assert len(source.find_runs()) == 110
    assert caplog.messages[0].startswith("The result is incomplete")


@pytest.mark.parametrize(
    "where",
    [
        {"user.id": "42"},
        {"user": 42, "tool": "refund"},
        {"lanetrace.tags": "canary"},
        {"lanetrace.repeat": "2.0"},
        {"gen_ai.conversation.compacted": "True"},
        {"lanetrace.metadata.a b": HOSTILE_TEXT},
        {"service.name": "shop", "run_name": "expected"},
        {"gen_ai.evaluation.name": "helpful"},
    ],
    ids=lambda where: " ".join(where),
)
def test_where_matches_any_span_of_a_run(start_backend, where):
    root = build_root("expected", USER_ID="42", TAGS=["beta", "canary"], **{"lanetrace.metadata.a b": HOSTILE_TEXT})
    spans = [root, build_tool_call(root, 0.5, "refund", REPEAT=2, COMPACTED=True), *build_run(1, USER_ID="420")]
    spans.append(build_span("evaluate helpful", root, 600, EVENT="score", EVALUATION_NAME="helpful"))
    with start_backend([*spans, *build_run(300, name="expected", USER_ID="42")]) as backend:
        assert list_names(open_source(backend.url), where=where, since=get_time(-1), until=get_time(10)) == ["expected"]


@pytest.mark.parametrize(
    "thread_id", [HOSTILE_TEXT, "x" * 200, "sk-ant-api03-" + "aB3dE6gH9" * 10], ids=["syntax", "long", "secret"]
)
def test_thread_id_is_searched_as_the_tracer_stores_it(start_backend, thread_id):
    spans = [*build_run(CONVERSATION_ID=sanitize_name(thread_id)), *build_run(CONVERSATION_ID="other")]
    with start_backend(spans) as backend:
        assert open_source(backend.url).get_thread(thread_id).trace_ids == [spans[0].trace_id]
    assert "aB3dE6gH9" not in str(backend.requests)


def test_jaeger_searches_each_service_that_has_agents():
    first, second = build_run(0, name="a"), build_run(1, name="b")
    request = build_span("GET /")
    second[0].resource = second[1].resource = {"service.name": "billing"}
    request.resource = {"service.name": "web"}
    with FakeJaeger([*first, *second, request]) as backend:
        assert list_names(open_source(backend.url)) == ["b", "a"]
    assert {each.parameters["query.serviceName"] for each in backend.get_requests("summaries")} == {"shop", "billing"}


def test_tempo_reports_a_partial_trace_and_its_search_delay_and_adapts_to_a_lower_maximum_range(caplog):
    spans = build_run(-3 * 86_400, CONVERSATION_ID="t")
    with FakeTempo(spans, max_range_hours=24, partial_trace_ids=[spans[0].trace_id]) as backend:
        (finding,) = open_source(backend.url).get_thread("t").findings
    assert (finding.kind, finding.message.rpartition(": ")[2]) == ("incomplete_trace", "trace exceeds max size")
    assert caplog.messages == ["Tempo's search does not cover the last 30 seconds."]


def test_environment_headers_go_only_to_the_environments_source(monkeypatch):
    with FakeJaeger(build_run()) as own, FakeJaeger(build_run()) as other:
        monkeypatch.setenv("LANETRACE_OTEL_SOURCE", f' "{own.url}" ')
        monkeypatch.setenv("LANETRACE_OTEL_SOURCE_HEADERS", "Authorization=Bearer%20secret, X-Tenant=a")
        assert run_command("list", "--header", "x-tenant: b").status == 0
        assert run_command("list", "--source", other.url).status == 0
    assert {(each.headers["authorization"], each.headers["x-tenant"]) for each in own.requests} == {
        ("Bearer secret", "b")
    }
    assert {each.headers.get("authorization") for each in other.requests} == {None}


def test_redirect_is_followed_on_the_same_host_and_refused_to_another():
    with FakeJaeger(build_run()) as backend, QueryServer() as other:
        backend.responses = [Response(301, "", {"Location": "/api/v3/services"})]
        assert len(open_source(backend.url, headers={"X-Key": "secret"}).find_runs()) == 1
        assert backend.requests[1].headers["x-key"] == "secret"
        backend.responses = [Response(302, "", {"Location": f"{other.url}/login?key=secret"})]
        result = run_command("list", "--source", backend.url, "--header", "X-Key=secret")
    assert (result.status, other.requests) == (1, [])
    assert f"status 302, a redirect to {other.url}." in result.stderr
    assert "secret" not in result.stderr


def test_error_names_the_url_and_status_without_credentials():
    token = base64.b64encode(b"user:p@ssword").decode()
    with QueryServer() as backend:
        backend.responses = [Response(401, f"\x1b[2J bad p@ssword {token} key-123456 query-secret")] * 2
        url = backend.url.replace("//", "//user:p%40ssword@") + "?token=query-secret"
        result = run_command("show", "--source", url, "--header", "X-Key=key-123456")
    assert backend.requests[0].headers["authorization"] == f"Basic {token}"
    assert result.status == 1
    assert f"{backend.url}/api/v3/services answered with status 401: \ufffd[2J bad{' [masked]' * 4}." in result.stderr


@pytest.mark.parametrize("header", ["Bearer secret-value", "X-Key=secret-value\nX: y", "X Key=secret-value"])
def test_invalid_header_is_refused_without_its_value(header):
    with QueryServer() as backend:
        result = run_command("list", "--source", backend.url, "--header", header)
    assert (result.status, backend.requests) == (2, [])
    assert "header" in result.stderr
    assert "secret-value" not in result.stderr


def test_wrong_base_path_and_closed_port_are_named():
    with FakeJaeger(base_path="/jaeger") as backend, pytest.raises(SourceError, match="base path is wrong"):
        open_source(backend.url.removesuffix("/jaeger"))
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(SourceError, match=f"cannot read http://{address}/api/v3/services: Connection refused"):
            open_source(f"user:password@{address}")


def test_overload_is_retried_and_other_errors_fail_the_search():
    with FakeTempo(build_run()) as backend:
        source = open_source(backend.url)
        backend.responses = [Response(429, "slow down")]
        assert len(source.find_runs()) == 1
        backend.responses = [Response(500, "querier failed")]
        with pytest.raises(SourceError, match="/api/search answered with status 500: querier failed"):
            source.find_runs()


def test_oversized_response_is_refused():
    spans = build_run()
    with FakeJaeger(spans) as backend, pytest.raises(InvalidTraceError, match=r"response of .* exceeds"):
        create_source(backend.url, {}, Listener(), ReadLimits(max_document_bytes=200)).get_trace(spans[0].trace_id)
