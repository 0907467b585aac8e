"""Exit, signals, forks and long-running processes, each in a subprocess."""

import contextlib
import json
import re
import select
import signal
import subprocess

import pytest

from lanetrace_otel._views.model.protobuf import decode_request
from support.agents import run_python
from support.receivers import GrpcReceiver, HttpReceiver, read_output_file, wait_until

SETUP_CODE = """
import json, sys
from support.agents import build_agent
options = json.loads(sys.argv[1])
agent = build_agent(options=options)
"""


def parametrize_receivers(test):
    """Run `test` with each protocol of the `receiver` fixture. The gRPC case is marked `extended`."""
    cases = [pytest.param(HttpReceiver, id="http"), pytest.param(GrpcReceiver, id="grpc", marks=pytest.mark.extended)]
    return pytest.mark.parametrize("receiver", cases, indirect=True)(test)


def run_script(code, receiver, env=None, wait=True, **options):
    return run_python(SETUP_CODE + code, json.dumps({**receiver.options, **options}), env=env, wait=wait)


@parametrize_receivers
def test_normal_exit_delivers_spans_and_metrics(receiver):
    result = run_script('agent.invoke({"messages": "Hi"})', receiver, env={"OTEL_METRICS_EXPORTER": "otlp"})
    assert (len(receiver.spans), len(receiver.metrics), result.stderr) == (4, 1, "")


@pytest.mark.extended
@pytest.mark.parametrize(
    ("failure", "timeout"), [("stopped", 600), pytest.param("hung", 1, marks=pytest.mark.extended)]
)
@parametrize_receivers
def test_exit_times_out_and_logs_undelivered_spans(receiver, failure, timeout):
    """Exit does not wait for `timeout` if the connection is refused; here that would exceed the test's limit."""
    receiver.stop() if failure == "stopped" else receiver.hang()
    result = run_script('for _ in range(20): agent.invoke({"messages": "Hi"})', receiver, timeout=timeout)
    warning, exit_warning = result.stderr.splitlines()
    assert warning.startswith("Cannot send spans")
    lost_count = int(re.match(r"Exiting with (\d+) spans not delivered", exit_warning)[1])
    assert 80 <= lost_count < 120  # a busy machine adds slow steps


@pytest.mark.extended
def test_exit_counts_each_rejected_span_once(http_receiver):
    http_receiver.error_status = 401
    code = """
from lanetrace_otel import flush
for _ in range(3):
    agent.invoke({"messages": "Hi"})
    flush()
"""
    exit_warning = run_script(code, http_receiver).stderr.splitlines()[-1]
    assert 12 <= int(re.match(r"Exiting with (\d+) spans not delivered", exit_warning)[1]) < 20  # with any slow steps


@pytest.mark.extended
def test_spans_are_exported_before_sigterm_without_a_signal_handler(receiver):
    code = """
import signal, time
agent.invoke({"messages": "Hi"})
print(signal.getsignal(signal.SIGTERM).name, flush=True)
time.sleep(60)
"""
    with run_script(code, receiver, wait=False) as process:
        assert process.stdout.readline() == "SIG_DFL\n"
        wait_until(lambda: len(receiver.spans) == 4)
        process.terminate()
    assert (process.returncode, len(receiver.spans)) == (-signal.SIGTERM, 4)


@pytest.mark.extended
@pytest.mark.parametrize("parent_has_sent", [pytest.param(False, marks=pytest.mark.extended), True])
@parametrize_receivers
def test_forked_children_and_pool_workers_neither_lose_nor_duplicate_spans(receiver, parent_has_sent):
    code = f"""
import multiprocessing, os
from concurrent.futures import ProcessPoolExecutor
from lanetrace_otel import flush

def run_agent(_=None):
    agent.invoke({{"messages": "Hi"}})

if {parent_has_sent}:
    run_agent()
    assert flush()
run_agent()  # still queued at the fork
fork_context = multiprocessing.get_context("fork")
child = fork_context.Process(target=run_agent)
child.start()
child.join()
pool = fork_context.Pool(2)
pool.map(run_agent, range(4))
pool.close()
pool.join()
with ProcessPoolExecutor(2, fork_context) as executor:
    list(executor.map(run_agent, range(4)))
if pid := os.fork():
    os.waitpid(pid, 0)
run_agent()
"""
    run_script(code, receiver)
    spans = receiver.spans
    assert len({span.span_id for span in spans}) == len(spans) == 4 * (12 + parent_has_sent)


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.extended
def test_terminated_or_recycled_pool_loses_no_span(receiver, tmp_path, method):
    program = """
import asyncio, multiprocessing

def run_agent(n):
    asyncio.run(agent.ainvoke({"messages": "Hi"})) if n % 2 else agent.invoke({"messages": "Hi"})

if __name__ == "__main__":
    with multiprocessing.get_context(sys.argv[2]).Pool(2, maxtasksperchild=4) as pool:
        pool.map(run_agent, range(7), chunksize=1)
"""
    (tmp_path / "pool.py").write_text(SETUP_CODE + program)
    runner = f"import runpy; runpy.run_path({str(tmp_path / 'pool.py')!r}, run_name='__main__')"
    run_python(runner, json.dumps(receiver.options), method, env={"OTEL_METRICS_EXPORTER": "otlp"})
    assert (len(receiver.spans), len(receiver.metrics) >= 7) == (28, True)


@pytest.mark.parametrize("failure", ["stopped", "hung"])
@pytest.mark.extended
def test_pool_worker_does_not_wait_during_an_outage(http_receiver, failure):
    """If each run waited for three seconds, `get` would time out."""
    http_receiver.stop() if failure == "stopped" else http_receiver.hang()
    code = """
import multiprocessing
def run_agent(_):
    agent.invoke({"messages": "Hi"})
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.map_async(run_agent, range(100)).get(100)
"""
    run_script(code, http_receiver, timeout=600)


@pytest.mark.extended
def test_run_that_continues_in_a_forked_child_exports_from_the_child(http_receiver):
    code = """
import multiprocessing
from langchain_core.tools import tool
from lanetrace_otel.testing import ScriptedModel, call

@tool
def fork_child() -> str:
    "Ask a model in another process."
    child = multiprocessing.get_context("fork").Process(target=ScriptedModel("From the child").invoke, args=("Hi",))
    child.start()
    child.join()
    return "ok"

build_agent(call("fork_child"), "Done.", tools=[fork_child], options=options).invoke({"messages": "Hi"})
"""
    run_script(code, http_receiver)
    assert len({span.span_id for span in http_receiver.spans}) == len(http_receiver.spans) == 5


@pytest.mark.extended
def test_tenant_count_may_exceed_the_open_file_limit(receiver):
    code = """
import os, resource, threading
from lanetrace_otel.testing import ScriptedModel
from lanetrace_otel import flush, instrument

resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
model = ScriptedModel("Hi")
threads = 0
for tenant in range(1300):
    instrument(**options, api_key=f"key-{tenant}", metadata_keys="tenant")
    model.invoke("Hi", {"metadata": {"tenant": tenant}})
    threads = max(threads, threading.active_count())
print(flush(120), threads)
"""
    result = run_script(code, receiver, env={"OTEL_METRICS_EXPORTER": "otlp"})
    is_flushed, threads = result.stdout.split()
    assert (is_flushed, result.stderr, len(receiver.metrics) >= 1300) == ("True", "", True)
    assert int(threads) < 32
    tenants = {
        key: [
            span.attributes["lanetrace.metadata.tenant"]
            for request in requests
            if hasattr(request, "resource_spans")
            for span in decode_request(request)
        ]
        for key, requests in receiver.requests_by_authorization.items()
    }
    assert tenants == {f"Bearer key-{tenant}": [tenant] for tenant in range(1300)}


@pytest.mark.extended
def test_receiver_count_may_exceed_the_open_file_limit():
    code = """
import resource, sys
from lanetrace_otel.testing import ScriptedModel
from lanetrace_otel import flush, instrument

resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
for url in sys.argv[1:]:
    instrument(url=url)
    ScriptedModel("Hi").invoke("Hi")
    assert flush(60)
"""
    with contextlib.ExitStack() as stack:
        receivers = [stack.enter_context(HttpReceiver()) for _ in range(110)]
        assert run_python(code, *(receiver.url for receiver in receivers)).stderr == ""
    assert [len(receiver.spans) for receiver in receivers] == [1] * 110


GEVENT_CODE = "from gevent import monkey; monkey.patch_all()\nimport gevent\n"


@pytest.mark.extended
@parametrize_receivers
def test_flush_on_end_under_gevent_breaks_no_run(receiver):
    code = """
from langchain.agents import create_agent
from lanetrace_otel.testing import ScriptedModel
untraced_agent = create_agent(ScriptedModel("Hi"))
runs = [gevent.spawn(each.invoke, {"messages": "Hi"}) for each in [agent, untraced_agent] * 40]
gevent.joinall(runs, raise_error=True)
import os; os._exit(0)
"""
    result = run_python(
        GEVENT_CODE + SETUP_CODE + code, json.dumps({**receiver.options, "flush_on_end": True, "timeout": 60})
    )
    assert (len(receiver.spans), result.stderr) == (160, "")


@pytest.mark.parametrize(
    "setup", ["", "import grpc.experimental.gevent as g; g.init_gevent()\n"], ids=["plain", "init"]
)
@pytest.mark.extended
def test_hung_receiver_blocks_no_greenlet(receiver, setup):
    receiver.hang()
    code = """
import gevent.socket
agent.invoke({"messages": "Hi"})
gevent.socket.wait_read(0)  # until the request hangs
agent.invoke({"messages": "Hi"})
print("both ran", flush=True)
"""
    options = json.dumps({**receiver.options, "timeout": 600})
    with run_python(GEVENT_CODE + setup + SETUP_CODE + code, options, wait=False, stdin=subprocess.PIPE) as process:
        try:
            wait_until(lambda: receiver.attempts, 60)
            process.stdin.close()
            assert select.select([process.stdout], [], [], 60)[0]
            assert process.stdout.readline() == "both ran\n"
            receiver.resume()
            process.wait(60)
        finally:
            process.kill()
    assert len(receiver.spans) == 8


@pytest.mark.extended
def test_fork_during_the_first_request_crashes_no_child_and_duplicates_no_span(receiver):
    code = """
import multiprocessing, time

def run_in_child(function, *arguments):
    child = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    child.start()
    child.join()
    assert child.exitcode == 0

def run_and_fork(delay):
    agent.invoke({"messages": "Hi"})
    time.sleep(delay)  # vary the stage of the first request at which the fork happens
    run_in_child(agent.invoke, {"messages": "Hi"})

for step in range(12):
    run_in_child(run_and_fork, step * 0.0004)
"""
    run_script(code, receiver)
    assert len({span.span_id for span in receiver.spans}) == len(receiver.spans) == 96


@pytest.mark.extended
def test_background_threads_import_no_module(http_receiver, tmp_path):
    """A child that is forked during another thread's import deadlocks on that module's lock."""
    code = """
import os, threading
from lanetrace_otel import flush
from lanetrace_otel.testing import ScriptedModel

def print_background_import(event, arguments):
    if event == "import" and threading.current_thread() is not threading.main_thread():
        print(arguments[0])

sys.addaudithook(print_background_import)
build_agent(model=ScriptedModel("Hi", model="gpt-4o", provider="openai"), options=options).invoke({"messages": "Hi"})
build_agent(options={"output_file": os.environ["TEST_OUTPUT_FILE"]}).invoke({"messages": "Hi"})
assert flush(60)
"""
    assert run_script(code, http_receiver, env={"TEST_OUTPUT_FILE": str(tmp_path / "runs.jsonl")}).stdout == ""
    assert "lanetrace.total.cost_usd" in http_receiver.roots[0].attributes


@pytest.mark.extended
def test_spawned_child_loses_no_span(receiver):
    code = f"""
import multiprocessing
source = {SETUP_CODE + 'agent.invoke(dict(messages="Hi"))'!r}
child = multiprocessing.get_context("spawn").Process(target=exec, args=(source, {{}}))
child.start()
child.join()
"""
    run_script(code, receiver)
    assert len(receiver.spans) == 4


@pytest.mark.extended
def test_memory_and_thread_count_stay_constant_over_ten_thousand_runs(http_receiver):
    code = """
import contextlib, gc, threading
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import interrupt
from lanetrace_otel import flush
from lanetrace_otel._runtime import get_runtime
from lanetrace_otel._tracing.interrupts import PauseStore
from lanetrace_otel._tracing.recent_runs import RecentRuns
from lanetrace_otel.testing import call

for store in (PauseStore(max_size=500), RecentRuns(max_size=500)):  # full before the first measurement
    get_runtime().add_service(store)
saver = InMemorySaver()
ask = tool("ask", description="-")(lambda: interrupt("Sure?"))
pausing_agent = build_agent(call("ask"), tools=[ask], checkpointer=saver, options=options)
agents = agent, build_agent(call("broken"), options=options), pausing_agent
for n in range(1, 10_003):
    with contextlib.suppress(RuntimeError):
        agents[n % 3].invoke({"messages": "Hi"}, {"configurable": {"thread_id": str(n)}})
    saver.delete_thread(str(n))
    if n in (3000, 10_002):
        assert flush(60)
        gc.collect()
        print(sys.getallocatedblocks(), len([t for t in threading.enumerate() if "flush" not in t.name]))
"""
    early_blocks, early_threads, late_blocks, late_threads = map(int, run_script(code, http_receiver).stdout.split())
    wait_until(lambda: len(http_receiver.spans) == 3334 * (4 + 3 + 3))
    assert late_threads == early_threads
    assert late_blocks - early_blocks < 1000  # objects, over 7,000 runs


@pytest.mark.extended
def test_processes_append_to_one_file_without_mixing_lines_and_exit_flushes(tmp_path):
    code = """
import multiprocessing
from support.delivery import export_spans

def write_spans(index):
    agent.invoke({"messages": "Hi"})
    for _ in range(10):
        export_spans(options, 2, {"text": str(index) * 200_000})

agent.invoke({"messages": "Hi"})  # still queued at the fork
children = [multiprocessing.get_context("fork").Process(target=write_spans, args=[index]) for index in range(4)]
for child in children:
    child.start()
write_spans(4)
"""
    path = tmp_path / "runs.jsonl"
    assert run_python(SETUP_CODE + code, json.dumps({"output_file": str(path)})).stderr == ""
    spans = read_output_file(path)
    assert len({span.span_id for span in spans}) == len(spans) == 4 + 5 * (4 + 20)


@pytest.mark.extended
def test_full_disk_warns_once_and_leaves_no_partial_line(tmp_path):
    code = """
import os, resource
from lanetrace_otel import flush

def set_file_size_limit(limit):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))

agent.invoke({"messages": "Hi"})
assert flush()
set_file_size_limit(os.path.getsize(options["output_file"]) + 100)  # the next write fails after 100 bytes
for _ in range(3):
    assert agent.invoke({"messages": "Hi"})["messages"][-1].text == "Sunny."
    assert not flush(0.2)
set_file_size_limit(resource.RLIM_INFINITY)
assert flush()
"""
    path = tmp_path / "runs.jsonl"
    result = run_python(SETUP_CODE + code, json.dumps({"output_file": str(path)}))
    assert result.stderr == f"Cannot send spans to {path}: File too large. They wait in memory; retrying.\n"
    assert len(read_output_file(path)) == 16


@pytest.mark.extended
def test_locked_output_file_blocks_no_greenlet(tmp_path):
    code = """
import fcntl
from lanetrace_otel import flush

with open(options["output_file"], "a") as file:
    fcntl.flock(file, fcntl.LOCK_EX)
    agent.invoke({"messages": "Hi"})
    assert not flush(0.3)
assert flush()
"""
    path = tmp_path / "runs.jsonl"
    run_python(GEVENT_CODE + SETUP_CODE + code, json.dumps({"output_file": str(path)}))
    assert len(read_output_file(path)) == 4
