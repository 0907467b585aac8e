"""Each search that the README shows finds its run, and no other, in a real Jaeger."""

import re
import shlex

from langchain.agents.middleware import HumanInTheLoopMiddleware, ModelCallLimitMiddleware, ModelRetryMiddleware
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from lanetrace_otel import flush, watch
from lanetrace_otel.testing import call
from support.agents import ASK_WEATHER, ROOT, build_agent, build_deep_agent, build_sub_agent, build_task_call
from support.receivers import wait_until
from support.servers import Jaeger

SEARCHES = re.findall(r"\? \| `([^`]+)`", (ROOT / "README.md").read_text())
THREAD_CONFIG = {"configurable": {"thread_id": "t"}}


def run_and_get_trace_id(agent, agent_input=None):
    with watch() as run:
        agent.invoke(agent_input or {"messages": "Hi"}, THREAD_CONFIG)
    return run.trace_id


def test_each_readme_search_finds_only_its_run(tmp_path):
    with Jaeger(tmp_path) as jaeger:
        options = {"url": jaeger.http_address, "project": "app", "run_name": "research run", "progress": False}
        progress_tags = {"lanetrace.progress.call": "execute_tool hang"}
        hang = tool("hang", description="-")(
            lambda: bool(wait_until(lambda: jaeger.find_traces("app", **progress_tags)))
        )
        approval = HumanInTheLoopMiddleware({"weather": True})
        paused_agent = build_agent(after=[approval], checkpointer=InMemorySaver(), options=options)
        run_and_get_trace_id(paused_agent)
        expected_trace_ids = [  # In the order of the README's table.
            run_and_get_trace_id(
                build_agent(ConnectionError("down"), after=[ModelRetryMiddleware(max_retries=0)], options=options)
            ),
            run_and_get_trace_id(build_agent(after=[ModelCallLimitMiddleware(run_limit=1)], options=options)),
            run_and_get_trace_id(
                build_agent(call("hang"), "Done.", tools=[hang], options={**options, "progress": 0.1})
            ),
            run_and_get_trace_id(build_agent(*[ASK_WEATHER] * 3, "Sunny.", options=options)),
            run_and_get_trace_id(paused_agent, Command(resume={"decisions": [{"type": "reject"}]})),
            run_and_get_trace_id(
                build_deep_agent(
                    build_task_call("poet"), "Done.", subagents=[build_sub_agent("poet", "Rain.")], options=options
                )
            ),
        ]
        assert flush()
        for search, trace_id in zip(SEARCHES, expected_trace_ids, strict=True):
            tags = dict(pair.split("=") for pair in shlex.split(search))
            traces = wait_until(lambda tags=tags: jaeger.find_traces("app", **tags))
            assert [trace["traceID"].zfill(32) for trace in traces] == [trace_id], search
