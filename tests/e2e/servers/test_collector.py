"""The files of collector-config/, in a real Collector. test_gateway.py covers the gateway and its load balancer."""

import base64
import contextlib
import re
import subprocess

import pytest
from langchain.agents.middleware import TodoListMiddleware, before_model
from langchain_core.documents import Document
from langchain_core.messages import AIMessage
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from lanetrace_otel import flush, score, watch
from lanetrace_otel.testing import ScriptedModel, call
from support.agents import ROOT, broken, build_agent, build_deep_agent, build_sub_agent, build_task_call, weather
from support.receivers import GrpcReceiver, wait_until
from support.servers import Collector, Jaeger, get_tool_path

STRIP_CONTENT_OVERRIDE = "service::pipelines::traces::processors=[memory_limiter, transform/strip_content]"
# A Collector cannot tell these from content, so it removes them although `capture_content=False` keeps them.
AMBIGUOUS_ATTRIBUTES = {"exception.stacktrace", "gen_ai.transfer.target.name"}


def run_agent(**options):
    build_agent(options={"project": "app", **options}).invoke({"messages": "Hi"})


@pytest.mark.parametrize("path", sorted((ROOT / "collector-config").glob("*.yaml")), ids=lambda path: path.stem)
def test_config_file_is_valid(path, tmp_path):
    command = [get_tool_path("collector"), "validate", f"--config={path}"]
    if path.stem == "strip-content":
        command += [
            f"--config={path.with_stem('jaeger')}",
            f"--config=yaml:{STRIP_CONTENT_OVERRIDE.replace('=', ': ')}",
        ]
    subprocess.run(command, check=True, env={"QUEUE_DIRECTORY": str(tmp_path)})


def test_config_files_have_same_maximum_batch_size():
    """test_gateway.py shows that this size fits both the largest span and gRPC's message limit."""
    texts = [path.read_text() for path in (ROOT / "collector-config").glob("*.yaml") if path.stem != "strip-content"]
    assert len({re.search(r"max_size: (\d+)", text)[1] for text in texts}) == 1


def test_jaeger_config_forwards_http_and_grpc(tmp_path):
    with (
        Jaeger(tmp_path) as jaeger,
        Collector(tmp_path, ["jaeger.yaml"], env={"JAEGER_ENDPOINT": jaeger.grpc_address}) as collector,
    ):
        run_agent(url=collector.http_address)
        run_agent(url=collector.grpc_address, protocol="grpc")
        assert flush()
        wait_until(lambda: jaeger.count_spans("app") == 8)


def test_tempo_config_sends_grafana_cloud_credentials(tmp_path, http_receiver):
    env = {"TEMPO_ENDPOINT": f"{http_receiver.url}/otlp", "TEMPO_USER": "123456", "TEMPO_TOKEN": "token"}
    with Collector(tmp_path, ["tempo.yaml"], env=env) as collector:
        run_agent(url=collector.http_address)
        wait_until(lambda: len(http_receiver.spans) == 4)
    assert http_receiver.paths[0] == "/otlp/v1/traces"
    assert http_receiver.headers[0]["authorization"] == f"Basic {base64.b64encode(b'123456:token').decode()}"
    assert "deprecated" not in collector.log_path.read_text()


class MarkerRetriever(BaseRetriever):
    def _get_relevant_documents(self, query):
        return [Document(query, id="MARKER", metadata={"source": "MARKER"})]


@tool
def handoff(to: str) -> str:
    """Call a retriever and a model."""
    model = ScriptedModel("MARKER").bind(stop=["MARKER"])
    return model.invoke(MarkerRetriever().invoke(to)[0].page_content).text


@tool
def ask_person() -> str:
    """Pause the run."""
    return interrupt("MARKER")


@before_model
def raise_before_model(state, runtime):
    raise RuntimeError("MARKER")


def call_model(state):
    return {"messages": ScriptedModel("MARKER").invoke("MARKER")}


def export_every_kind_of_content(options):
    """Every content attribute gets the text MARKER."""

    def build_marker_agent(*script, after=()):
        return build_agent(
            *script,
            tools=[weather, broken, handoff, ask_person],
            options=options,
            system_prompt="MARKER",
            after=[TodoListMiddleware(), *after],
            checkpointer=InMemorySaver(),
        )

    calls = [call("handoff", to="MARKER"), call("write_todos", todos=[{"content": "MARKER", "status": "pending"}])]
    history = [("user", "MARKER " * 100), ("ai", "MARKER " * 100)] * 3 + [("user", "MARKER")]
    search_call = {"type": "server_tool_call", "id": "s", "name": "web_search", "args": {"query": "MARKER"}}
    search_result = {"type": "server_tool_result", "tool_call_id": "s", "status": "success", "output": "MARKER"}
    refusal = AIMessage([search_call, search_result], additional_kwargs={"refusal": "MARKER"})
    last_responses = ("MARKER", refusal, RuntimeError("MARKER"), call("broken", reason="MARKER"))
    paused_agent = build_marker_agent(calls, call("ask_person"), "MARKER")
    analyst = build_sub_agent("analyst", call("broken", reason="MARKER"))
    workflow = StateGraph(MessagesState).add_sequence([("agent", build_marker_agent("MARKER")), call_model])
    config = {"configurable": {"thread_id": "t"}, "max_concurrency": 1}
    for graph in (
        *(build_marker_agent(calls, response) for response in last_responses),
        paused_agent,
        build_marker_agent(after=[raise_before_model]),
        build_deep_agent(build_task_call("analyst"), subagents=[analyst], options=options),
        workflow.add_edge(START, "agent").compile(),
    ):
        with contextlib.suppress(RuntimeError), watch() as run:
            graph.invoke({"messages": history}, config)
    paused_agent.invoke(Command(resume="MARKER"), config)
    score(run.traceparent, "helpful", 0, comment="MARKER", **options)
    assert flush()


def summarize_spans(spans):
    """Returns each span's name, status description and attribute keys."""
    return sorted(
        (span.name, span.error or "", sorted(set(span.attributes).union(*span.events) - AMBIGUOUS_ATTRIBUTES))
        for span in spans
    )


def get_attribute_keys(spans):
    return {key for span in spans for key in span.attributes}


def test_strip_content_config_matches_content_off(tmp_path, http_receiver):
    config_files = ["jaeger.yaml", "strip-content.yaml"]
    with GrpcReceiver() as unstripped, GrpcReceiver() as stripped:
        export_every_kind_of_content(unstripped.options)
        export_every_kind_of_content({**http_receiver.options, "capture_content": False})
        expected = summarize_spans(http_receiver.spans)
        env = {"JAEGER_ENDPOINT": f"127.0.0.1:{stripped.port}"}
        with Collector(tmp_path, config_files, [STRIP_CONTENT_OVERRIDE], env) as collector:
            export_every_kind_of_content({"url": collector.http_address})
            wait_until(lambda: len(stripped.spans) == len(expected))
    assert "analyst" in {span.attributes.get("gen_ai.transfer.target.name") for span in stripped.spans}
    assert summarize_spans(stripped.spans) == expected
    assert b"MARKER" not in b"".join(request.SerializeToString() for request in stripped.requests)

    # The runs must produce every attribute that the reference marks as content.
    content_keys = set(re.findall(r"`((?:gen_ai|lanetrace)[\w.]+)` †", (ROOT / "docs/spans.md").read_text()))
    assert get_attribute_keys(unstripped.spans) - get_attribute_keys(stripped.spans) >= content_keys > set()
