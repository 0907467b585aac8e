"""Built-in tools that report a failure as a normal result, and results that are moved to a file."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from deepagents.backends import LocalShellBackend
from deepagents.backends.protocol import ExecuteOffloadResult, ExecuteResponse
from deepagents.backends.sandbox import BaseSandbox
from langchain.agents.middleware import FilesystemFileSearchMiddleware, HostExecutionPolicy, ShellToolMiddleware
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool

from lanetrace_otel.testing import call
from support.agents import (
    build_agent,
    build_constant_tool,
    build_deep_agent,
    build_sub_agent,
    build_task_call,
    get_single,
)

pytestmark = pytest.mark.parametrize(
    "run", ["invoke", pytest.param("astream", marks=pytest.mark.extended)], indirect=True
)
with_and_without_content = pytest.mark.parametrize("capture_content", [True, False], ids=["content", "no content"])

FETCH_REQUEST = AIMessage("", tool_calls=[{**call("fetch"), "id": "1"}])
TASK = {"task_id": "t1", "thread_id": "t1", "run_id": "r1", "agent_name": "poet", "status": "running"}
TASK |= dict.fromkeys(["created_at", "last_checked_at", "last_updated_at"], "2027-01-01T00:00:00Z")


def get_tool_span(traced):
    return get_single([span for span in traced.roots[0].children if span.name.startswith("execute_tool")])


@with_and_without_content
@pytest.mark.parametrize(
    ("tool_call", "error_type", "text"),
    [
        (build_task_call("painter"), "unknown_sub_agent", "does not exist"),
        (call("start_async_task", subagent_type="painter", description="A"), "unknown_sub_agent", "painter"),
        (call("start_async_task", subagent_type="poet", description="A"), "remote_call_failed", "Failed to launch"),
        (call("check_async_task", task_id="t2"), "unknown_task", "t2"),
        (call("check_async_task", task_id="t1"), "remote_call_failed", "Failed to get"),
        (call("update_async_task", task_id="t2", message="A"), "unknown_task", "t2"),
        (call("update_async_task", task_id="t1", message="A"), "remote_call_failed", "Failed to update"),
        (call("cancel_async_task", task_id="t2"), "unknown_task", "t2"),
        (call("cancel_async_task", task_id="t1"), "remote_call_failed", "Failed to cancel"),
    ],
    ids=lambda value: value["name"] if isinstance(value, dict) else value,
)
def test_failed_handoff_has_error_type(traced, run, http_receiver, capture_content, tool_call, error_type, text):
    http_receiver.error_status = 403
    remote = {"name": "poet", "description": "A poet", "graph_id": "poet", "url": http_receiver.url}
    agent = build_deep_agent(tool_call, "Sorry.", subagents=[remote], options={"capture_content": capture_content})
    run(agent, {"messages": "Hello", "async_tasks": {"t1": TASK}})
    span = get_tool_span(traced)
    assert (span.attributes["lanetrace.outcome"], span.attributes["error.type"]) == ("error", error_type)
    assert text in span.error if capture_content else span.error == ""
    assert traced.roots[0].attributes["lanetrace.run.status"] == "completed"


def test_remote_run_timeout_has_error_type(traced, run):
    class RequestHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"run_id": "r1", "status": "timeout"}')

    with ThreadingHTTPServer(("127.0.0.1", 0), RequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        remote = {"name": "poet", "description": "A", "graph_id": "a", "url": f"http://127.0.0.1:{server.server_port}"}
        agent = build_deep_agent(call("check_async_task", task_id="t1"), "Sorry.", subagents=[remote])
        run(agent, {"messages": "Hello", "async_tasks": {"t1": TASK}})
        server.shutdown()
    attributes = get_tool_span(traced).attributes
    assert (attributes["error.type"], attributes["lanetrace.handoff.conversation_id"]) == ("timeout", "t1")


@pytest.mark.extended
def test_second_update_in_one_turn_is_rejected(traced, run, http_receiver):
    http_receiver.error_status = 403
    remote = {"name": "poet", "description": "A", "graph_id": "poet", "url": http_receiver.url}
    updates = [call("update_async_task", task_id="t1", message=text) for text in "AB"]
    agent = build_deep_agent(updates, "Sorry.", subagents=[{**remote, "update_strategy": "enqueue"}])
    run(agent, {"messages": "Hello", "async_tasks": {"t1": TASK}})
    errors = {span.attributes["error.type"] for span in traced.named("execute_tool update_async_task")}
    assert errors == {"remote_call_failed", "tool_error"}


@with_and_without_content
@pytest.mark.parametrize("name", ["execute", "terminal"])
@pytest.mark.parametrize("exit_code", [0, 3])
def test_command_exit_code_is_recorded(traced, run, tmp_path, capture_content, name, exit_code):
    script = call(name, command=f"echo '[Command failed with exit code 1]'; (exit {exit_code})"), "Done."
    options = {"capture_content": capture_content}
    if name == "execute":
        run(build_deep_agent(*script, backend=LocalShellBackend(tmp_path), options=options))
    else:
        run(build_agent(*script, before=[ShellToolMiddleware(tmp_path, tool_name=name)], options=options))
    span = get_tool_span(traced)
    assert span.attributes["process.exit.code"] == exit_code
    assert span.attributes.get("error.type") == ("nonzero_exit" if exit_code else None)
    assert ("Command failed" in (span.error or "")) == bool(exit_code and capture_content)


@pytest.mark.extended
def test_shell_timeout_has_error_type(traced, run, tmp_path):
    shell = ShellToolMiddleware(tmp_path, execution_policy=HostExecutionPolicy(command_timeout=0.05))
    run(build_agent(call("shell", command="sleep 0.5"), "Sorry.", before=[shell]))
    assert get_tool_span(traced).attributes["error.type"] == "timeout"


@pytest.mark.parametrize(
    ("arguments", "error_type"),
    [({"pattern": "a", "include": "\n"}, "invalid_arguments"), ({"pattern": "absent"}, None)],
)
def test_search_fails_only_for_invalid_arguments(traced, run, tmp_path, arguments, error_type):
    search = FilesystemFileSearchMiddleware(root_path=str(tmp_path))
    run(build_agent(call("grep_search", **arguments), "Done.", before=[search]))
    assert get_tool_span(traced).attributes.get("error.type") == error_type


def test_user_tools_that_resemble_builtin_failures_succeed(traced, run):
    @tool(response_format="content_and_artifact")
    def execute():
        """Run it."""
        return "Done", {"exit_code": 3}

    task = build_constant_tool("We cannot invoke subagent poet because it does not exist", "task")
    run(build_agent([call("task"), call("execute")], "Done.", tools=[task, execute]))
    assert len(traced.named("execute_tool task")) == len(traced.named("execute_tool execute")) == 1
    assert [span.name for span in traced.spans if span.error is not None] == []


def test_sub_agent_answer_that_resembles_failure_succeeds(traced, run):
    run(
        build_deep_agent(
            build_task_call("poet"), "Done.", subagents=[build_sub_agent("poet", "We cannot invoke subagent painter.")]
        )
    )
    assert get_tool_span(traced).error is None


@pytest.mark.extended
@pytest.mark.parametrize("is_evicted", [True, False])
def test_long_sub_agent_answer_is_marked_evicted(traced, run, is_evicted):
    answer = "x" * (100_000 if is_evicted else 100)
    run(build_deep_agent(build_task_call("poet"), "Done.", subagents=[build_sub_agent("poet", answer)]))
    attributes = get_tool_span(traced).attributes
    assert attributes.get("lanetrace.result.evicted", False) == is_evicted
    assert attributes.get("lanetrace.result.original_chars") == (100_000 if is_evicted else None)
    assert attributes["gen_ai.tool.call.result"].startswith("Tool result too large") == is_evicted


def test_output_offloaded_by_sandbox_is_marked_evicted(traced, run):
    class Sandbox(BaseSandbox):
        id = "sandbox"
        enable_capture_offload = True
        execute = upload_files = download_files = lambda *arguments, **options: None

        def execute_with_offload(self, *arguments, **options):
            return ExecuteOffloadResult(offloaded=True, response=ExecuteResponse("The first lines", 0))

        async def aexecute_with_offload(self, *arguments, **options):
            return self.execute_with_offload()

    run(build_deep_agent(call("execute", command="cat log"), "Done.", backend=Sandbox()))
    attributes = get_tool_span(traced).attributes
    assert attributes["lanetrace.result.evicted"] is True
    assert "lanetrace.result.original_chars" not in attributes


def test_error_text_blocks_are_joined(traced, run):
    blocks = [{"type": "text", "text": "No such city."}, {"type": "text", "text": "Try another."}]
    failing_tool = build_constant_tool(ToolMessage(blocks, tool_call_id="1", status="error"))
    run(build_agent(FETCH_REQUEST, "Sorry.", tools=[failing_tool]))
    assert get_tool_span(traced).error == "No such city.\nTry another."
