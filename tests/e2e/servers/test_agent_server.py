"""Remote runs on a real `langgraph dev`. The set-up code is read from docs/other-processes.md, so that is tested."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import uuid

import pytest
import requests
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.pregel.remote import RemoteException, RemoteGraph
from langgraph_sdk import get_sync_client
from opentelemetry.instrumentation.httpx import HTTPXClientInstrumentor

import lanetrace_otel
from lanetrace_otel._views.tree import render_tree
from lanetrace_otel.testing import call
from support.agents import ROOT, build_agent, build_deep_agent, build_task_call, dedent_lines, get_single
from support.receivers import HttpReceiver, wait_until
from support.servers import find_free_addresses

# One worker runs this module, so that each server starts once.
pytestmark = pytest.mark.xdist_group("agent_server")

LANGGRAPH = ROOT / ".venv/agent-server/bin/langgraph"  # `make test-servers` installs it
HANDOFF_CONVERSATION_ID = "lanetrace.handoff.conversation_id"
CONVERSATION_ID = "gen_ai.conversation.id"
POET_TREE = dedent_lines("""
    invoke_agent poet
      chat scripted
      execute_tool weather
      chat scripted
""")


def get_documented_code(substring):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/other-processes.md").read_text(), re.DOTALL)
    return get_single([block for block in blocks if substring in block])


class AgentServer:
    def __init__(self, url, receiver):
        self.url = url
        self.receiver = receiver
        self.options = receiver.options
        self.client = get_sync_client(url=url)

    def find_spans(self, name):
        """Returns the received spans with this name, each with its children."""
        return [span for root in self.receiver.roots for span, _ in root.walk() if span.name == name]

    def wait_for_span(self, name):
        assert lanetrace_otel.flush()
        return get_single(wait_until(lambda: self.find_spans(name), 60))

    def wait_for_poet_span(self):
        span = self.wait_for_span("invoke_agent poet")
        assert "\n".join(render_tree(span)) == POET_TREE
        return span

    def assert_poet_ran_inside(self, name):
        trace_id = self.wait_for_poet_span().trace_id
        wait_until(lambda: "invoke_agent poet" in [span.name for span, _ in self.wait_for_span(name).walk()], 60)
        assert self.wait_for_span(name).trace_id == trace_id


@contextlib.contextmanager
def start_server(directory, **config):
    shutil.copy(ROOT / "tests/e2e/servers/agent_server/graphs.py", directory)
    graphs = {name: f"./graphs.py:{name}" for name in ("poet", "failing", "supervisor")}
    (directory / "langgraph.json").write_text(json.dumps({"dependencies": ["."], "graphs": graphs, **config}))
    (address,) = find_free_addresses(1)
    command = [LANGGRAPH, "dev", "--no-browser", "--no-reload", "--port", address.partition(":")[2]]
    with HttpReceiver() as receiver, (directory / "log").open("w") as log:
        environment = {
            "PATH": os.environ["PATH"],
            "PYTHONPATH": os.pathsep.join([str(ROOT / "src"), str(ROOT / "tests")]),
            "LANGGRAPH_CLI_NO_ANALYTICS": "1",
            "LANGGRAPH_NO_VERSION_CHECK": "1",
            "LANGSMITH_TRACING": "false",
            "OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url,
            "OTEL_BSP_SCHEDULE_DELAY": "50",
        }

        def is_ready():
            assert process.poll() is None, (directory / "log").read_text()
            with contextlib.suppress(requests.ConnectionError):
                return requests.get(f"http://{address}/ok", timeout=30).ok

        with subprocess.Popen(command, cwd=directory, env=environment, stdout=log, stderr=log) as process:
            try:
                wait_until(is_ready, 180)
                yield AgentServer(f"http://{address}", receiver)
            finally:
                process.kill()
    # The server raises for any blocking call on its event loop, and the library would log that exception.
    assert re.findall(r".*(?:the agent is unaffected|Blocking call to).*", (directory / "log").read_text()) == []


@pytest.fixture(scope="module")
def plain_server(tmp_path_factory):
    with start_server(tmp_path_factory.mktemp("plain")) as agent_server:
        yield agent_server


@pytest.fixture(scope="module")
def instrumented_server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("instrumented")
    (directory / "app.py").write_text(get_documented_code("Starlette()"))
    with start_server(directory, http={"app": "./app.py:app"}) as agent_server:
        yield agent_server


@pytest.fixture
def server(request):
    agent_server = request.getfixturevalue(getattr(request, "param", "plain_server"))
    agent_server.receiver.requests.clear()
    return agent_server


@pytest.fixture
def instrumented_httpx():
    exec(get_documented_code("HTTPXClientInstrumentor"), {})
    yield
    HTTPXClientInstrumentor().uninstrument()


@pytest.fixture
def thread_config():
    return {"configurable": {"thread_id": str(uuid.uuid4())}}


sync_and_async = pytest.mark.parametrize("run", ["invoke", "ainvoke"], indirect=True)
START_TASK = call("start_async_task", subagent_type="remote", description="Write")


def start_task_once(messages):
    """deepagents reports a finished task in a new message, which would restart a script of fixed responses."""
    return "Started." if any(message.type == "tool" for message in messages) else START_TASK


def build_supervisor(server, graph_id, *script):
    remote = {"name": "remote", "description": "An agent", "graph_id": graph_id, "url": server.url}
    return build_deep_agent(*script, subagents=[remote], options=server.options, checkpointer=InMemorySaver())


def build_asking_agent(server, graph_id="poet"):
    @tool
    def ask(config: RunnableConfig) -> str:
        """Ask the remote agent."""
        return RemoteGraph(graph_id, url=server.url).invoke({"messages": "Write"}, config)["messages"][-1]["content"]

    return build_agent(call("ask"), "Done.", tools=[ask], options=server.options)


@sync_and_async
def test_async_sub_agent_and_caller_record_each_others_thread_id(server, run, thread_config):
    run(build_supervisor(server, "poet", start_task_once), config=thread_config)
    handoff = server.wait_for_span("execute_tool start_async_task")
    poet = server.wait_for_poet_span()
    assert (
        handoff.attributes[HANDOFF_CONVERSATION_ID]
        == poet.attributes[CONVERSATION_ID]
        != handoff.attributes[CONVERSATION_ID]
    )
    assert poet.attributes["lanetrace.metadata.parent_thread_id"] == handoff.attributes[CONVERSATION_ID]


@pytest.mark.parametrize(("graph_id", "error_type"), [("poet", None), ("failing", "remote_run_failed")])
def test_check_async_task_records_remote_outcome(server, thread_config, graph_id, error_type):
    def respond(messages):
        if messages[-1].type == "tool":
            return "Done."
        return START_TASK if messages[-1].text == "Start" else call("check_async_task", task_id=messages[-1].text)

    lead = build_supervisor(server, graph_id, respond)
    task = get_single(lead.invoke({"messages": "Start"}, thread_config)["async_tasks"].values())
    wait_until(lambda: server.client.runs.get(task["thread_id"], task["run_id"])["status"] in ("success", "error"), 60)
    lead.invoke({"messages": task["task_id"]}, thread_config)
    check = server.wait_for_span("execute_tool check_async_task").attributes
    assert check.get("error.type") == error_type
    assert (
        check[HANDOFF_CONVERSATION_ID] == server.wait_for_span(f"invoke_agent {graph_id}").attributes[CONVERSATION_ID]
    )


def test_remote_graph_in_tool_shares_conversation_id(server, thread_config):
    build_asking_agent(server).invoke({"messages": "Hello"}, thread_config)
    assert (
        server.wait_for_span("execute_tool ask").attributes[CONVERSATION_ID]
        == server.wait_for_poet_span().attributes[CONVERSATION_ID]
    )


def test_failed_remote_graph_has_error_on_both_sides(server, thread_config):
    with pytest.raises(RemoteException):
        build_asking_agent(server, "failing").invoke({"messages": "Hello"}, thread_config)
    assert server.wait_for_span("execute_tool ask").attributes["error.type"].endswith("RemoteException")
    assert server.wait_for_span("invoke_agent failing").attributes["error.type"] == "ConnectionError"


@sync_and_async
def test_remote_graph_node_records_remote_thread_id(server, run, thread_config):
    lanetrace_otel.instrument(**server.options)
    graph = StateGraph(MessagesState).add_node("poet", RemoteGraph("poet", url=server.url)).add_edge(START, "poet")
    run(graph.compile(), config=thread_config)
    assert (
        server.wait_for_span("step poet").attributes[HANDOFF_CONVERSATION_ID]
        == server.wait_for_poet_span().attributes[CONVERSATION_ID]
    )


@sync_and_async
def test_traceparent_in_metadata_joins_traces(server, run):
    example = {}
    exec(get_documented_code("def call_poet").replace("http://127.0.0.1:2024", server.url), example)
    state = run(build_deep_agent(build_task_call("poet"), "Done.", subagents=[example["poet"]], options=server.options))
    assert state["messages"][-2].content == "Sunny."
    wait_until(lambda: len(server.wait_for_span("execute_tool task").children) == 2, 60)
    _function, remote = server.wait_for_span("execute_tool task").children
    assert "\n".join(render_tree(remote)) == POET_TREE
    assert remote.trace_id == server.wait_for_span("invoke_agent lead").trace_id


@pytest.mark.parametrize("server", ["plain_server", "instrumented_server"], indirect=True)
def test_async_sub_agent_on_same_server_joins_trace_and_keeps_span_names(server):
    server.client.runs.wait(server.client.threads.create()["thread_id"], "supervisor", input={"messages": "Hello"})
    server.assert_poet_ran_inside("execute_tool start_async_task")
    names = [span.name for span in server.wait_for_span("invoke_agent lead").children if span.event]
    assert names[:2] == ["chat scripted", "execute_tool start_async_task"]
    assert set(names[2:]) == {"chat scripted"}  # One more call follows if the task ends before the supervisor does.


@sync_and_async
@pytest.mark.usefixtures("instrumented_httpx")
@pytest.mark.parametrize("server", ["instrumented_server"], indirect=True)
@pytest.mark.parametrize("name", ["start_async_task", "ask"])
def test_http_headers_join_traces(server, run, thread_config, name):
    run(
        build_asking_agent(server) if name == "ask" else build_supervisor(server, "poet", start_task_once),
        config=thread_config,
    )
    server.assert_poet_ran_inside(f"execute_tool {name}")
