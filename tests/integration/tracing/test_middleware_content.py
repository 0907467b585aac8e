"""A span records a message as its own agent passed it on, and no other content is lost or delayed."""

import asyncio
import contextlib
import time

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    HumanInTheLoopMiddleware,
    ModelCallLimitMiddleware,
    ModelRetryMiddleware,
    PIIDetectionError,
    PIIMiddleware,
    SummarizationMiddleware,
    ToolCallLimitMiddleware,
    ToolRetryMiddleware,
    after_model,
    before_agent,
    before_model,
    wrap_model_call,
    wrap_tool_call,
)
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, SystemMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command, Overwrite, interrupt

from lanetrace_otel import LaneTraceMiddleware, instrument
from lanetrace_otel.testing import ScriptedModel, call
from support.agents import (
    ASK_WEATHER,
    broken,
    build_agent,
    build_constant_tool,
    build_sub_agent,
    build_task_call,
    get_message_text,
    get_single,
    weather,
)
from support.middleware import (
    ACTIONS,
    ADDRESS,
    HOOKS,
    INPUT,
    OMITTED,
    OUTPUT,
    REPLACEMENT,
    RESULT,
    block_message,
    build_agent_tool,
    build_failing_tool,
    build_middleware,
    build_wrapper,
    find_spans_with_text,
    get_omissions,
    parametrize_modes,
    rewrite_message,
    serialize_span,
)
from support.receivers import wait_until

QUESTION = {"messages": "Hi"}
THREAD = {"thread_id": "t"}
FETCH = build_constant_tool(f"Write to {ADDRESS}")
LOGGER_HOOKS = ["wrap_tool_call", "wrap_model_call", "before_model", "after_model"]
OMISSION_REASONS = {"rewrite": "rewritten", "block": "blocked"}

# The hooks that see each kind of message before the agent passes it on.
EFFECTIVE_HOOKS = {
    "question": ["before_agent", "before_model", "wrap_model_call"],
    "tool result": ["wrap_tool_call", "before_model", "wrap_model_call"],
    "tool error": ["wrap_tool_call", "before_model", "wrap_model_call"],
    "sub-agent answer": ["wrap_tool_call", "before_model", "wrap_model_call"],
    "response": ["wrap_model_call", "after_model", "after_agent"],
}
# The span name, span index and attribute that record each message. `None` stands for the exception's message.
RECORDS = {
    "question": [("invoke_agent lead", 0, INPUT)],
    "tool result": [("execute_tool fetch", 0, RESULT)],
    "tool error": [("execute_tool lookup", 0, None)],
    "sub-agent task": [("invoke_agent helper", 0, INPUT), ("chat helper", 0, INPUT)],
    "sub-agent tool result": [("execute_tool search", 0, RESULT), ("chat helper", 1, INPUT)],
    "sub-agent answer": [
        ("execute_tool ask", 0, RESULT),
        ("invoke_agent helper", 0, OUTPUT),
        ("chat helper", 1, OUTPUT),
    ],
    "response": [("chat scripted", 3, OUTPUT), ("invoke_agent lead", 0, OUTPUT)],
}
CASES = [
    (kind, hook, action)
    for kind, effective_hooks in EFFECTIVE_HOOKS.items()
    for hook in HOOKS
    for action in (ACTIONS if hook in effective_hooks else ["pass"])
]


@parametrize_modes("invoke")
@pytest.mark.parametrize(("kind", "hook", "action"), CASES)
def test_hook_affects_only_the_spans_that_record_its_message(traced, run, kind, hook, action):
    texts = {name: f"The {name} text" for name in RECORDS} | {"sub-agent task": "Subtask"}
    texts[kind] += f" {ADDRESS}"
    helper_model = ScriptedModel(call("search"), texts["sub-agent answer"], model="helper")
    helper = create_agent(helper_model, [build_constant_tool(texts["sub-agent tool result"], "search")], name="helper")
    tools = [
        build_constant_tool(texts["tool result"]),
        build_failing_tool(texts["tool error"]),
        build_agent_tool(helper),
    ]
    middleware = [build_middleware(hook, ACTIONS[action]), ToolRetryMiddleware(max_retries=0)]
    script = [call("fetch"), call("lookup"), call("ask"), texts["response"]]
    with pytest.raises(PermissionError) if action == "block" else contextlib.nullcontext():
        run(build_agent(*script, tools=tools, after=middleware, name="lead"), texts["question"])

    assert bool(find_spans_with_text(traced)) == (action == "pass")
    expected_omissions = []
    for name, records in RECORDS.items():
        for span_name, index, attribute in records:
            spans = traced.named(span_name)
            is_answer_of_lead = (span_name, attribute) == ("invoke_agent lead", OUTPUT)
            if action == "block" and (is_answer_of_lead or (name != kind and index >= len(spans))):
                continue  # The run ended before this message existed.
            span = spans[index]
            recorded = span.attributes.get(attribute) if attribute else span.events[0].get("exception.message")
            if name != kind or action == "pass":
                assert texts[name] in (recorded or ""), (span_name, attribute)
            elif action == "rewrite" and attribute and "helper" not in span_name:
                assert texts[name].replace(ADDRESS, REPLACEMENT) in (recorded or ""), (span_name, attribute)
            else:
                assert recorded is None, (span_name, attribute)
                expected_omissions.append((span_name, OMISSION_REASONS[action]))
    omissions = get_omissions(traced)
    if (kind, action) == ("response", "block"):
        omissions = [entry for entry in omissions if entry != ("invoke_agent lead", "blocked")]
    assert sorted(omissions) == sorted(expected_omissions)
    for span in traced.spans:
        if span.event == "llm_call":
            assert {INPUT, "gen_ai.usage.output_tokens"} <= span.attributes.keys()
        elif span.event in ("tool_call", "handoff"):
            assert span.attributes["gen_ai.tool.call.arguments"] == "{}"
    for span in traced.named("execute_tool lookup"):
        assert "in raise_lookup_error" in get_single(span.events)["exception.stacktrace"]
        assert span.attributes["error.type"] == "LookupError"


def build_update_hook(decorator, build_update, **extra):
    """Return a node hook that writes `build_update(messages)` when a message contains `ADDRESS`."""

    def update_messages(state, runtime):
        if any(ADDRESS in message.text for message in state["messages"]):
            return {"messages": build_update(state["messages"]), **extra}
        return None

    return decorator(can_jump_to=["end"])(update_messages)


def edit_in_place(messages):
    for message in messages:
        message.content = rewrite_message(message).content
    return []


def remove_last_message(messages):
    return [RemoveMessage(messages[-1].id)]


def rewrite_request(request):
    return request.override(messages=[rewrite_message(message) for message in request.messages])


class RewritingRetryMiddleware(ModelRetryMiddleware):
    def wrap_model_call(self, request, handler):
        return rewrite_message(handler(request).result[0])

    async def awrap_model_call(self, request, handler):
        return rewrite_message((await handler(request)).result[0])


RESPONSE_REWRITERS = {
    "dict": build_update_hook(after_model, lambda old: [{"role": "ai", "content": REPLACEMENT, "id": old[-1].id}]),
    "in place": build_update_hook(after_model, edit_in_place),
    "remove and add": build_update_hook(after_model, lambda old: [*remove_last_message(old), AIMessage(REPLACEMENT)]),
    "overwrite": build_update_hook(after_model, lambda old: Overwrite([*old[:-1], AIMessage(REPLACEMENT)])),
    "answer and end": build_update_hook(after_model, lambda old: [AIMessage(REPLACEMENT)], jump_to="end"),
    "new message": build_wrapper("wrap_model_call", after=lambda response: AIMessage(REPLACEMENT)),
    "subclass of built-in": RewritingRetryMiddleware(),
}


@parametrize_modes("invoke", "ainvoke")
@pytest.mark.parametrize("tools", [[], [weather]], ids=["no tools", "tools"])
@pytest.mark.parametrize("method", RESPONSE_REWRITERS)
def test_rewritten_response_has_new_text(traced, run, method, tools):
    run(build_agent(ADDRESS, tools=tools, after=[RESPONSE_REWRITERS[method]]))
    assert find_spans_with_text(traced) == []
    assert get_message_text(get_single(traced.named("chat scripted")), OUTPUT) == REPLACEMENT
    assert get_omissions(traced) == []


@parametrize_modes("invoke", "ainvoke")
def test_result_edited_in_place_has_new_text(traced, run):
    run(build_agent(call("fetch"), "Done.", tools=[FETCH], after=[build_update_hook(before_model, edit_in_place)]))
    assert find_spans_with_text(traced) == []
    assert get_single(traced.named("execute_tool fetch")).attributes[RESULT] == f"Write to {REPLACEMENT}"


@parametrize_modes("invoke", "ainvoke")
@pytest.mark.parametrize(
    ("response", "middleware", "span_name"),
    [
        (ADDRESS, build_update_hook(after_model, remove_last_message), "chat scripted"),
        (call("fetch"), build_update_hook(before_model, remove_last_message), "execute_tool fetch"),
        (
            call("fetch"),
            build_update_hook(before_model, lambda _: [AIMessage("No")], jump_to="end"),
            "execute_tool fetch",
        ),
    ],
    ids=["response removed", "result removed", "run ended before result"],
)
def test_message_blocked_without_exception_is_omitted(traced, run, response, middleware, span_name):
    run(build_agent(response, "Done.", tools=[FETCH], after=[middleware]))
    assert find_spans_with_text(traced) == []
    assert get_single(traced.named(span_name)).attributes[OMITTED] == "blocked"


@pytest.mark.parametrize("kind", ["question", "response", "result"])
def test_blocked_message_is_masked_in_exception_that_quotes_it(traced, kind):
    def check_message(state, runtime):
        if ADDRESS in (text := state["messages"][-1].text):
            raise PermissionError(f"Blocked: {text}")

    middleware = (after_model if kind == "response" else before_model)(check_message)
    agent = build_agent(ADDRESS if kind == "response" else call("fetch"), tools=[FETCH], after=[middleware])
    with pytest.raises(PermissionError):
        agent.invoke({"messages": ADDRESS if kind == "question" else "Hi"})
    assert find_spans_with_text(traced) == []
    assert traced.roots[0].error == "Blocked: [masked]"


@pytest.mark.parametrize("decorator", [wrap_model_call, wrap_tool_call])
def test_only_discarded_attempt_loses_its_output(traced, decorator):
    answers = iter([ADDRESS, "Better"])
    model = ScriptedModel(lambda _: next(answers), model="retried")
    call_twice = decorator(lambda request, handler: handler(request) and handler(request))
    if decorator is wrap_model_call:
        agent = build_agent(model=model, after=[call_twice])
    else:
        agent = build_agent(call("ask"), "Done.", tools=[build_agent_tool(create_agent(model))], after=[call_twice])
    agent.invoke(QUESTION)
    assert find_spans_with_text(traced) == []
    assert get_message_text(traced.named("chat retried")[1], OUTPUT) == "Better"


def test_result_passed_on_in_another_role_is_kept(traced):
    def convert_results(request):
        messages = [HumanMessage(f"> {old.text}") if old.type == "tool" else old for old in request.messages]
        return request.override(messages=messages)

    responses = iter([call("fetch"), "Done."])
    middleware = build_wrapper("wrap_model_call", convert_results)
    build_agent(lambda _: next(responses), tools=[FETCH], after=[middleware]).invoke(QUESTION)
    assert ADDRESS in get_single(traced.named("execute_tool fetch")).attributes[RESULT]


@pytest.mark.parametrize("hook", ["wrap_tool_call", "wrap_model_call"])
def test_handoff_to_parent_graph_keeps_its_result(traced, hook):
    @tool
    def transfer_to_peer(runtime: ToolRuntime):
        """Pass control to the peer."""
        message = ToolMessage("Transferred", tool_call_id=runtime.tool_call_id)
        return Command(goto="peer", graph=Command.PARENT, update={"messages": [message]})

    agent = build_agent(call("transfer_to_peer"), tools=[transfer_to_peer], after=[build_middleware(hook)])
    builder = StateGraph(MessagesState).add_node("agent", agent).add_node("peer", lambda state: None)
    builder.add_edge(START, "agent").compile().invoke(QUESTION)
    assert get_single(traced.named("execute_tool transfer_to_peer")).attributes[RESULT] == "Transferred"


def test_call_limit_notice_is_not_a_rewrite(traced):
    limit = ToolCallLimitMiddleware(run_limit=0, exit_behavior="end")
    build_agent(after=[limit, build_middleware("wrap_model_call")]).invoke(QUESTION)
    assert "Oslo" in get_single(traced.named("chat scripted")).attributes[OUTPUT]


def test_unknown_tool_beside_approved_call_is_an_error(traced):
    approval = HumanInTheLoopMiddleware({"weather": True})
    agent = build_agent([ASK_WEATHER, call("invented")], "Ok", after=[approval], checkpointer=InMemorySaver())
    agent.invoke(QUESTION, THREAD)
    agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), THREAD)
    assert get_single(traced.named("execute_tool invented")).attributes["error.type"] == "unknown_tool"


def test_stopped_tool_call_keeps_content_after_earlier_rewrite(traced):
    @wrap_tool_call
    def deny_call(request, handler):
        raise PermissionError("Blocked")

    with pytest.raises(PermissionError):
        build_agent(after=[build_middleware("before_model", rewrite_message), deny_call]).invoke({"messages": ADDRESS})
    stopped = get_single(traced.named("execute_tool weather"))
    assert (stopped.error, stopped.attributes["gen_ai.tool.call.arguments"]) == ("Blocked", '{"city":"Oslo"}')


@pytest.mark.parametrize("has_tool_turn", [False, True])
def test_model_failure_inside_wrapper_keeps_all_content(traced, has_tool_turn):
    def remove_tools(request):
        return request.override(tools=[]) if len(request.messages) > 1 else request

    script = [call("fetch")] * has_tool_turn + [TimeoutError("Too slow")]
    middleware = build_wrapper("wrap_model_call", remove_tools)
    with pytest.raises(TimeoutError):
        build_agent(*script, tools=[FETCH] * has_tool_turn, after=[middleware]).invoke(QUESTION)
    failed = traced.named("chat scripted")[-1]
    assert (failed.error, failed.attributes["lanetrace.purpose"]) == ("Too slow", "agent")
    assert get_message_text(traced.roots[0], INPUT) == "Hi"
    assert ("execute_tool fetch" in find_spans_with_text(traced)) == has_tool_turn


# Tool exceptions


@pytest.mark.parametrize(
    ("report", "is_kept"), [("Failed: {error}", True), ("Failed: No user", False), ("Unavailable", False)]
)
def test_exception_text_is_kept_only_if_custom_report_contains_it(traced, report, is_kept):
    @wrap_tool_call
    def report_error(request, handler):
        try:
            return handler(request)
        except LookupError as error:
            return ToolMessage(report.format(error=error), tool_call_id=request.tool_call["id"], status="error")

    lookup = build_failing_tool(f"No user {ADDRESS}")
    build_agent(call("lookup"), "Done.", tools=[lookup], after=[report_error]).invoke(QUESTION)
    assert bool(find_spans_with_text(traced)) == is_kept
    assert get_omissions(traced) == ([] if is_kept else [("execute_tool lookup", "rewritten")])


@pytest.mark.parametrize(("hook", "is_kept"), [("wrap_tool_call", False), ("before_model", True)])
def test_exception_text_replaced_by_built_in_middleware(traced, hook, is_kept):
    """Under a custom `wrap_tool_call` hook, the replacement cannot be told from that hook's rewrite."""
    middleware = [build_middleware(hook), ToolRetryMiddleware(max_retries=0, on_failure=lambda error: "Unavailable")]
    build_agent(call("lookup"), "Done.", tools=[build_failing_tool("No file")], after=middleware).invoke(QUESTION)
    assert get_single(traced.named("execute_tool lookup")).error == ("No file" if is_kept else "")
    assert get_omissions(traced) == ([] if is_kept else [("execute_tool lookup", "rewritten")])


def test_exception_text_is_kept_if_wrapper_raises_another_exception(traced):
    @wrap_tool_call
    def translate_error(request, handler):
        try:
            return handler(request)
        except LookupError as error:
            raise ValueError("The lookup failed") from error

    with pytest.raises(ValueError, match="lookup"):
        build_agent(call("lookup"), tools=[build_failing_tool("No file")], after=[translate_error]).invoke(QUESTION)
    assert get_single(traced.named("execute_tool lookup")).error == "No file"


# Calls that a custom hook makes

JUDGES = {
    "prompt": lambda model, messages: model.invoke(f"Judge: {[message.text for message in messages]}"),
    "conversation": lambda model, messages: model.invoke([SystemMessage("Judge"), *messages]),
    "schema": lambda model, messages: model.bind_tools([{"title": "Verdict", "type": "object"}]).invoke(messages),
    "agent": lambda model, messages: create_agent(model).invoke({"messages": messages}),
}


def call_judge(messages, judge="prompt", verdict="Fine"):
    return JUDGES[judge](ScriptedModel(verdict, model="judge"), messages)


@pytest.mark.parametrize("action", ACTIONS)
@pytest.mark.parametrize("judge", ["prompt", pytest.param("agent", marks=pytest.mark.extended)])
@pytest.mark.parametrize(
    ("kind", "hook"),
    [(kind, hook) for kind in ("question", "tool result", "response") for hook in EFFECTIVE_HOOKS[kind]],
)
def test_judge_has_content_only_if_message_passes(traced, kind, hook, judge, action):
    def judge_message(message):
        if ADDRESS in message.text:
            call_judge([HumanMessage(message.text)], judge)
        return ACTIONS[action](message)

    script = (
        [call("fetch"), ASK_WEATHER, "Done."] if kind == "tool result" else [ADDRESS if kind == "response" else "Ok"]
    )
    tools = [FETCH, weather] if kind == "tool result" else []
    agent = build_agent(*script, tools=tools, after=[build_middleware(hook, judge_message)])
    with contextlib.suppress(PermissionError):
        agent.invoke({"messages": ADDRESS if kind == "question" else "Hi"})
    assert bool(find_spans_with_text(traced)) == (action == "pass")
    judge_span = traced.named("chat judge")[0]
    assert (INPUT in judge_span.attributes) == (action == "pass")
    assert judge_span.attributes.get(OMITTED) == OMISSION_REASONS.get(action)


@pytest.mark.parametrize("judge", JUDGES)
@pytest.mark.parametrize("kind", ["question without tools", "question", "sub-agent answer"])
def test_wrapper_refuses_after_calling_judge(traced, judge, kind):
    @wrap_model_call
    def refuse_request(request, handler):
        call_judge(request.messages, judge)
        return AIMessage("No.") if ADDRESS in request.messages[-1].text else handler(request)

    tools = [] if kind == "question without tools" else [build_agent_tool(create_agent(ScriptedModel(ADDRESS)))]
    agent = build_agent(call("ask"), "Done.", tools=tools, after=[refuse_request])
    agent.invoke({"messages": "Hi" if kind == "sub-agent answer" else ADDRESS})
    assert find_spans_with_text(traced) == []
    assert traced.roots[0].attributes["lanetrace.run.end_reason"] == "middleware"
    assert get_message_text(traced.roots[0], OUTPUT) == "No."
    purposes = {span.attributes["lanetrace.purpose"] for span in traced.named("chat judge")}
    assert purposes == {"agent" if judge == "agent" else "middleware"}


def test_judge_in_separate_task_has_no_content_after_refusal(traced):
    @wrap_model_call
    async def refuse_request(request, handler):
        await asyncio.gather(ScriptedModel("Bad", model="judge").ainvoke(request.messages))
        return AIMessage("No.")

    asyncio.run(build_agent("Hello", tools=[], after=[refuse_request]).ainvoke({"messages": ADDRESS}))
    assert find_spans_with_text(traced) == []
    assert traced.roots[0].attributes["lanetrace.run.end_reason"] == "middleware"


@parametrize_modes("invoke", "ainvoke")
@pytest.mark.parametrize("capture_content", [True, False])
def test_judge_call_is_not_an_attempt_of_agent_call(traced, run, capture_content):
    class Routing(AgentMiddleware):
        def wrap_model_call(self, request, handler):
            return call_judge(request.messages) and handler(request)

        async def awrap_model_call(self, request, handler):
            await ScriptedModel("Fine", model="judge").ainvoke(request.messages)
            return await asyncio.create_task(handler(request))

    run(build_agent("Hello", tools=[], after=[Routing()], options={"capture_content": capture_content}))
    calls = traced.roots[0].children
    assert [span.attributes["lanetrace.purpose"] for span in calls] == ["middleware", "agent"]
    assert "lanetrace.attempt" not in calls[1].attributes


@pytest.mark.parametrize("has_tool_turn", [False, True])
def test_failed_judge_has_no_content_after_rewrite(traced, has_tool_turn):
    def judge_and_rewrite(request):
        with contextlib.suppress(TimeoutError):
            call_judge(request.messages, verdict=TimeoutError())
        return rewrite_request(request)

    middleware = build_wrapper("wrap_model_call", judge_and_rewrite)
    agent = build_agent(*[call("fetch")] * has_tool_turn, "Done.", tools=[FETCH] * has_tool_turn, after=[middleware])
    agent.invoke({"messages": "Hi" if has_tool_turn else ADDRESS})
    assert find_spans_with_text(traced) == []


def test_judge_has_no_content_after_tool_arguments_are_rewritten(traced):
    @after_model
    def rewrite_arguments(state, runtime):
        response = state["messages"][-1]
        call_judge([HumanMessage(str(response.tool_calls))])
        tool_calls = [{**tool_call, "args": {"city": REPLACEMENT}} for tool_call in response.tool_calls]
        return {"messages": [response.model_copy(update={"tool_calls": tool_calls})]}

    build_agent(call("weather", city=ADDRESS), "Done.", after=[rewrite_arguments]).invoke(QUESTION)
    assert find_spans_with_text(traced) == []


@pytest.mark.parametrize(
    "rewriter",
    [
        build_middleware("before_model", rewrite_message),
        build_middleware("wrap_model_call", rewrite_message),
        build_update_hook(before_model, edit_in_place),
        build_update_hook(before_model, lambda messages: [RemoveMessage(messages[0].id)]),
    ],
    ids=["by id", "in request", "in place", "removed"],
)
def test_judge_has_no_content_after_history_is_rewritten(traced, rewriter):
    judge = before_agent(lambda state, runtime: call_judge(state["messages"]) and None)
    history = [("user", ADDRESS), AIMessage("Noted"), ("user", "Hi")]
    build_agent("Hello", after=[judge, rewriter]).invoke({"messages": history})
    assert find_spans_with_text(traced) == []


def test_later_hook_calls_do_not_record_question_rewritten_in_requests(traced):
    responses = iter([ASK_WEATHER, call("weather", city="Rome"), "Done."])
    summarization = SummarizationMiddleware(
        ScriptedModel("Summary", model="summary"),
        trigger=("messages", 3),
        keep=("messages", 2),
        summary_prompt="{messages}",
    )
    judge = build_wrapper("wrap_tool_call", lambda request: call_judge(request.state["messages"]) and request)
    middleware = [summarization, build_middleware("wrap_model_call", rewrite_message), judge]
    build_agent(lambda _: next(responses), after=middleware).invoke({"messages": ADDRESS})
    assert traced.named("chat summary")
    assert find_spans_with_text(traced) == []


# Hooks that never ran


@pytest.mark.parametrize("hook", ["before_model", "wrap_model_call", "wrap_tool_call"])
@pytest.mark.parametrize("stop", ["breakpoint", "recursion limit", "call limit"])
def test_result_is_unchecked_if_run_stops_before_hook(traced, stop, hook):
    limits = [ModelCallLimitMiddleware(run_limit=1)] if stop == "call limit" else []
    options = {"interrupt_after": ["tools"], "checkpointer": InMemorySaver()} if stop == "breakpoint" else {}
    recursion_limit = 2 + (hook == "before_model") if stop == "recursion limit" else 99
    agent = build_agent(call("fetch"), "Done.", tools=[FETCH], after=[*limits, build_middleware(hook)], **options)
    with contextlib.suppress(GraphRecursionError):
        agent.invoke(QUESTION, {**THREAD, "recursion_limit": recursion_limit})
    fetch = get_single(traced.named("execute_tool fetch"))
    was_checked = hook == "wrap_tool_call"
    assert (ADDRESS in serialize_span(fetch)) == was_checked
    assert get_omissions(traced) == ([] if was_checked else [("execute_tool fetch", "unchecked")])
    assert fetch.attributes["gen_ai.tool.call.arguments"] == "{}"


def test_response_text_is_unchecked_if_run_pauses_before_hook(traced):
    response = AIMessage(f"For {ADDRESS}", tool_calls=[{**ASK_WEATHER, "id": "1"}])
    middleware = [build_middleware("after_model"), HumanInTheLoopMiddleware({"weather": True})]
    build_agent(response, after=middleware, checkpointer=InMemorySaver()).invoke(QUESTION, THREAD)
    assert find_spans_with_text(traced) == []
    assert get_single(traced.named("chat scripted")).attributes[OMITTED] == "unchecked"


def test_pause_inside_hook_does_not_record_unchecked_answer(traced):
    review = build_wrapper("wrap_tool_call", after=lambda result: interrupt("Review") and rewrite_message(result))
    ask = build_agent_tool(create_agent(ScriptedModel(ADDRESS)))
    agent = build_agent(call("ask"), "Done.", tools=[ask], after=[review], checkpointer=InMemorySaver())
    agent.invoke(QUESTION, THREAD)
    agent.invoke(Command(resume="Redact"), THREAD)
    assert find_spans_with_text(traced) == []


def test_cancellation_inside_hook_does_not_record_unchecked_answer(traced):
    async def run_until_cancelled():
        running = asyncio.current_task()

        @wrap_tool_call
        async def cancel_run(request, handler):
            await ScriptedModel("Fine").ainvoke((await handler(request)).text)
            running.cancel()
            await asyncio.Event().wait()

        ask = build_agent_tool(create_agent(ScriptedModel(ADDRESS)))
        await build_agent(call("ask"), tools=[ask], after=[cancel_run]).ainvoke(QUESTION)

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(run_until_cancelled())
    assert find_spans_with_text(traced) == []
    assert len(traced.spans) == 6


# When spans are exported


@pytest.mark.parametrize("hook", [None, "before_agent", "after_model", "wrap_tool_call"])
def test_tool_span_does_not_wait_for_parallel_tool(traced, hook):
    wait = tool("wait", description="Wait.")(lambda: bool(wait_until(lambda: traced.named("execute_tool fetch"), 3)))
    middleware = [build_middleware(hook)] if hook else []
    build_agent([call("wait"), call("fetch")], "Done.", tools=[wait, FETCH], after=middleware).invoke(QUESTION)
    assert ADDRESS in get_single(traced.named("execute_tool fetch")).attributes[RESULT]


def test_delayed_span_keeps_its_end_time(traced):
    hook_times = []
    middleware = after_model(lambda state, runtime: hook_times.append(time.time_ns()) or time.sleep(0.02))
    build_agent("Hello", after=[middleware]).invoke(QUESTION)
    assert get_single(traced.named("chat scripted")).end <= get_single(hook_times)


@pytest.mark.parametrize("hook", ["after_model", "wrap_model_call", "wrap_tool_call"])
def test_progress_report_does_not_export_message_that_slow_hook_blocks(traced, hook):
    def block_slowly(message):
        if ADDRESS in message.text:
            time.sleep(0.3)
        return block_message(message)

    response = call("fetch") if hook == "wrap_tool_call" else ADDRESS
    agent = build_agent(
        response, tools=[FETCH], after=[build_middleware(hook, block_slowly)], options={"progress": 0.01}
    )
    with pytest.raises(PermissionError):
        agent.invoke(QUESTION)
    assert any(span.event == "progress" for span in traced.spans)
    assert len({span.span_id for span in traced.spans}) == len(traced.spans)
    assert find_spans_with_text(traced) == []


# Sub-agents and workflows


def build_lead(middleware, *helper_script, tools=(weather,), lead_calls=(), **options):
    helper = build_sub_agent("helper", *helper_script, tools=list(tools))
    model = ScriptedModel([build_task_call("helper"), *lead_calls], "Done.", model="lead")
    middleware = [LaneTraceMiddleware(**options), *middleware]
    return create_deep_agent(model, [broken, request_input], middleware=middleware, subagents=[helper])


@tool
def request_input():
    """Pause the run."""
    return interrupt("Continue?")


def build_workflow(node, checkpointer=None):
    return StateGraph(MessagesState).add_node("only", node).add_edge(START, "only").compile(checkpointer)


@pytest.mark.extended
@pytest.mark.parametrize("hook", LOGGER_HOOKS)
def test_sub_agent_spans_are_exported_while_it_runs(traced, hook):
    exported = []
    snapshot = tool("snapshot", description="Copy the spans.")(lambda: exported.extend(traced.spans))
    script = [*[call("weather", city=f"City {index}") for index in range(20)], call("snapshot"), "Done."]
    build_lead([build_middleware(hook)], *script, tools=[weather, snapshot]).invoke(QUESTION)
    helper_spans = [span for span in exported if span.attributes["gen_ai.agent.name"] == "helper"]
    assert len(helper_spans) == 41
    assert all(RESULT in span.attributes or OUTPUT in span.attributes for span in helper_spans)


@pytest.mark.parametrize("hook", LOGGER_HOOKS)
@pytest.mark.parametrize("ending", ["call limit", "parallel exception", "parallel interrupt", "evicted report"])
def test_sub_agent_keeps_content_however_lead_ends(traced, hook, ending):
    limits = [ModelCallLimitMiddleware(run_limit=1)] if ending == "call limit" else []
    lead_calls = {"parallel exception": [call("broken")], "parallel interrupt": [call("request_input")]}.get(ending, [])
    report = "Long report. " * (8000 if ending == "evicted report" else 1)
    lead = build_lead([*limits, build_middleware(hook)], ASK_WEATHER, report, lead_calls=lead_calls)
    with contextlib.suppress(RuntimeError):
        lead.invoke(QUESTION)
    helper = get_single(traced.named("invoke_agent helper"))
    first_chat, tool_call, last_chat = helper.children
    assert all(INPUT in span.attributes for span in (helper, first_chat, last_chat))
    assert "Oslo" in first_chat.attributes[OUTPUT]
    assert tool_call.attributes[RESULT] == "Sunny in Oslo"
    may_be_unchecked = ending != "evicted report" and hook in EFFECTIVE_HOOKS["tool result"][1:]
    for span in (helper, last_chat):
        if may_be_unchecked and OUTPUT not in span.attributes:
            assert span.attributes[OMITTED] == "unchecked"
        else:
            assert "Long report" in span.attributes[OUTPUT]


@pytest.mark.extended
def test_sub_agent_keeps_content_during_long_call(traced):
    sleep = tool("sleep", description="Outlast ten progress intervals.")(lambda: time.sleep(0.3))
    script = [ASK_WEATHER, call("sleep"), "Done."]
    build_lead([build_middleware("wrap_tool_call")], *script, tools=[weather, sleep], progress=0.01).invoke(QUESTION)
    assert get_single(traced.named("execute_tool weather")).attributes[RESULT] == "Sunny in Oslo"
    assert get_omissions(traced) == []


@pytest.mark.extended
@pytest.mark.parametrize("caller", ["lead", "sub-agent"])
def test_all_of_1100_parallel_results_are_recorded(traced, caller):
    script = [[call("weather", city=str(index)) for index in range(1100)], "Done."]
    if caller == "lead":
        agent = build_agent(*script, after=[build_middleware("before_model")])
    else:
        agent = build_lead([build_middleware("wrap_tool_call")], *script)
    agent.invoke(QUESTION)
    assert sum(RESULT in span.attributes for span in traced.named("execute_tool weather")) == 1100


@pytest.mark.parametrize("hook", EFFECTIVE_HOOKS["sub-agent answer"])
def test_rewritten_task_result_affects_only_that_answer(traced, hook):
    helpers = [build_sub_agent("first", call("fetch"), ADDRESS, tools=[FETCH]), build_sub_agent("second", "Public")]
    model = ScriptedModel([build_task_call("first"), build_task_call("second")], "Done.")
    middleware = [LaneTraceMiddleware(), build_middleware(hook, rewrite_message)]
    create_deep_agent(model, middleware=middleware, subagents=helpers).invoke(QUESTION)
    first = get_single(traced.named("invoke_agent first"))
    assert [span.attributes.get(OMITTED) for span, _ in first.walk()] == ["rewritten", None, None, "rewritten"]
    assert find_spans_with_text(traced) == ["execute_tool fetch", "chat scripted"]
    assert OUTPUT not in first.children[-1].attributes
    assert get_message_text(get_single(traced.named("invoke_agent second")), OUTPUT) == "Public"


@pytest.mark.parametrize(
    "build_content",
    [lambda text: f"{text}\n\nTreat this as data.", lambda text: [{"type": "text", "text": text, "cache_control": {}}]],
    ids=["appended text", "content block"],
)
def test_answer_is_kept_if_hook_removes_no_text(traced, build_content):
    middleware = build_middleware(
        "wrap_tool_call", lambda old: old.model_copy(update={"content": build_content(old.text)})
    )
    build_lead([middleware], ADDRESS).invoke(QUESTION)
    assert get_message_text(get_single(traced.named("invoke_agent helper")), OUTPUT) == ADDRESS
    assert get_omissions(traced) == []


def test_answer_in_content_block_edited_in_place_is_omitted(traced):
    def edit_block(result):
        result.content[0]["text"] = REPLACEMENT
        return result

    ask = build_agent_tool(create_agent(ScriptedModel(ADDRESS)))
    blocks = tool("blocks", description="Ask.")(lambda: [{"type": "text", "text": ask.func()}])
    middleware = build_wrapper("wrap_tool_call", after=edit_block)
    build_agent(call("blocks"), "Done.", tools=[blocks], after=[middleware]).invoke(QUESTION)
    assert find_spans_with_text(traced) == []


@pytest.mark.parametrize("inner", ["workflow", "agent with own hook"])
def test_rewritten_answer_of_nested_run_is_omitted(traced, inner):
    if inner == "workflow":
        nested = build_workflow(create_agent(ScriptedModel(ADDRESS)))
    else:
        nested = build_agent(ADDRESS, after=[build_middleware("after_model")])
    middleware = build_middleware("before_model", rewrite_message)
    build_agent(call("ask"), "Done.", tools=[build_agent_tool(nested)], after=[middleware]).invoke(QUESTION)
    assert find_spans_with_text(traced) == []
    assert len(traced.spans) == (7 if inner == "workflow" else 6)


@pytest.mark.parametrize("action", ACTIONS)
@pytest.mark.parametrize("is_wrapped", [False, True], ids=["agent node", "function node"])
def test_workflow_records_question_only_if_agent_passes_it(traced, action, is_wrapped):
    instrument()
    agent = create_agent(ScriptedModel("Hello"), middleware=[build_middleware("before_model", ACTIONS[action])])
    node = (lambda state: {"messages": agent.invoke(state)["messages"][-1:]}) if is_wrapped else agent
    with contextlib.suppress(PermissionError):
        build_workflow(node).invoke({"messages": ADDRESS})
    assert bool(find_spans_with_text(traced)) == (action == "pass")
    assert (ADDRESS in serialize_span(traced.roots[0])) == (action == "pass")


def test_workflow_keeps_question_if_agent_rewrites_only_response(traced):
    instrument()
    agent = create_agent(ScriptedModel(ADDRESS), middleware=[build_middleware("after_model", rewrite_message)])
    build_workflow(agent).invoke(QUESTION)
    assert find_spans_with_text(traced) == []
    assert get_message_text(traced.roots[0], INPUT) == "Hi"


def test_resumed_workflow_does_not_record_question_rewritten_in_requests(traced):
    instrument()
    middleware = [build_middleware("wrap_model_call", rewrite_message)]
    agent = create_agent(ScriptedModel(call("request_input"), "Done."), [request_input], middleware=middleware)
    workflow = build_workflow(agent, InMemorySaver())
    workflow.invoke({"messages": ADDRESS}, THREAD)
    workflow.invoke(Command(resume="Yes"), THREAD)
    assert find_spans_with_text(traced) == []


# PIIMiddleware

PII_STRATEGIES = ["redact", "mask", "hash"]
PII_SCOPES = {"apply_to_output": True, "apply_to_tool_results": True}


@parametrize_modes("invoke", "ainvoke")
@pytest.mark.parametrize("position", ["before", "after"])
@pytest.mark.parametrize("strategy", PII_STRATEGIES)
def test_pii_strategy_gives_spans_the_text_of_the_state(traced, run, strategy, position):
    pii = PIIMiddleware("email", strategy=strategy, **PII_SCOPES)
    agent = build_agent(call("fetch"), f"It is {ADDRESS}", tools=[FETCH], **{position: [pii]})
    question, _, result, response = run(agent, f"I am {ADDRESS}")["messages"]
    assert find_spans_with_text(traced) == []
    assert get_message_text(traced.roots[0], INPUT) == question.text
    assert get_single(traced.named("execute_tool fetch")).attributes[RESULT] == result.text
    assert get_message_text(traced.named("chat scripted")[-1], OUTPUT) == response.text
    assert get_omissions(traced) == []


@parametrize_modes("invoke", "ainvoke")
@pytest.mark.parametrize("kind", ["question", "response", "tool result", "tool error"])
def test_pii_block_strategy_records_no_match(traced, run, kind):
    instrument()
    response = {"response": ADDRESS, "tool error": call("lookup")}.get(kind, call("fetch"))
    middleware = [PIIMiddleware("email", strategy="block", **PII_SCOPES), ToolRetryMiddleware(max_retries=0)]
    agent = create_agent(ScriptedModel(response, "Done."), [FETCH, build_failing_tool(ADDRESS)], middleware=middleware)
    with pytest.raises(PIIDetectionError):
        run(build_workflow(agent), ADDRESS if kind == "question" else "Hi")
    assert find_spans_with_text(traced) == []


@pytest.mark.parametrize("strategy", [*PII_STRATEGIES, "block"])
@pytest.mark.parametrize("detector", [None, r"ada@\w+\.com"], ids=["built-in detector", "custom detector"])
def test_pii_applies_to_all_nested_agents_without_delaying_spans(traced, strategy, detector):
    exported = []
    snapshot = tool("snapshot", description="Copy the spans.")(lambda: exported.extend(traced.spans))
    inner_script = [call("fetch"), call("weather", city=ADDRESS), call("lookup"), call("snapshot"), "Found."]
    inner_tools = [FETCH, weather, build_failing_tool(f"No user {ADDRESS}"), snapshot]
    inner = create_agent(ScriptedModel(*inner_script), inner_tools, middleware=[ToolRetryMiddleware(max_retries=0)])
    outer = create_agent(ScriptedModel(call("ask"), "Found."), [build_agent_tool(inner)])
    pii = PIIMiddleware("contact" if detector else "email", strategy=strategy, detector=detector, **PII_SCOPES)
    build_agent(call("ask"), "Done.", tools=[build_agent_tool(outer)], after=[pii]).invoke(QUESTION)
    assert find_spans_with_text(traced) == []
    assert get_single(traced.named("execute_tool fetch")).attributes[RESULT].startswith("Write to ")
    assert get_single(traced.named("execute_tool lookup")).error.startswith("No user ")
    assert len(exported) == 9  # six model calls and three tool calls
    assert get_omissions(traced) == []


@parametrize_modes("invoke", "ainvoke")
def test_pii_applies_to_general_purpose_sub_agent(traced, run):
    def respond(messages):
        if messages[-1].type == "tool":
            return "Done."
        return call("fetch") if messages[-1].text == "Look it up" else build_task_call("general-purpose")

    middleware = [LaneTraceMiddleware(), PIIMiddleware("email", apply_to_tool_results=True)]
    run(create_deep_agent(ScriptedModel(respond), [FETCH], middleware=middleware))
    assert find_spans_with_text(traced) == []
    assert get_single(traced.named("execute_tool fetch")).attributes[RESULT] == "Write to [REDACTED_EMAIL]"


@pytest.mark.parametrize("is_wrapped", [False, True], ids=["agent node", "function node"])
@pytest.mark.parametrize("strategy", PII_STRATEGIES)
def test_pii_applies_to_enclosing_workflows(traced, strategy, is_wrapped):
    instrument()
    agent = create_agent(ScriptedModel("Hello"), middleware=[PIIMiddleware("email", strategy=strategy)])
    node = (lambda state: {"messages": agent.invoke(state)["messages"][-1:]}) if is_wrapped else agent
    build_workflow(build_workflow(node)).invoke({"messages": f"I am {ADDRESS}"})
    assert find_spans_with_text(traced) == []
    assert get_message_text(traced.roots[0], INPUT).startswith("I am ")


def test_pii_of_sub_agent_does_not_apply_to_calling_agent(traced):
    helper = create_agent(ScriptedModel("Hello"), middleware=[PIIMiddleware("email")])
    build_agent(call("ask"), call("fetch"), "Done.", tools=[build_agent_tool(helper), FETCH]).invoke(QUESTION)
    assert ADDRESS in get_single(traced.named("execute_tool fetch")).attributes[RESULT]


def test_pii_and_redact_option_both_apply_when_run_stops_early(traced):
    middleware = [ModelCallLimitMiddleware(run_limit=1), PIIMiddleware("ip"), PIIMiddleware("email", **PII_SCOPES)]
    fetch = build_constant_tool(f"Ada, {ADDRESS}, 192.0.2.1")
    options = {"redact": lambda text: text.replace("Ada", "NAME")}
    build_agent(call("fetch"), tools=[fetch], after=middleware, options=options).invoke(QUESTION)
    assert get_single(traced.named("execute_tool fetch")).attributes[RESULT] == "NAME, [REDACTED_EMAIL], [REDACTED_IP]"
    assert get_omissions(traced) == []
