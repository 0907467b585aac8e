"""A message that a custom hook rewrites or blocks reaches no span by an indirect path."""

import operator
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    PIIMiddleware,
    after_agent,
    after_model,
    before_agent,
    before_model,
)
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import create_react_agent
from langgraph.types import Command, interrupt

from lanetrace_otel import instrument, score, watch
from lanetrace_otel.testing import ScriptedModel, call
from support.agents import ASK_WEATHER, build_agent, build_constant_tool, get_single, weather
from support.middleware import (
    ACTIONS,
    ADDRESS,
    INPUT,
    OMITTED,
    REPLACEMENT,
    build_agent_tool,
    build_middleware,
    build_wrapper,
    find_spans_with_text,
    rewrite_message,
)

QUESTION = {"messages": "Hi"}
THREAD = {"thread_id": "t"}
TEXT = f"Write to {ADDRESS}"
FETCH = build_constant_tool(TEXT)
APPROVAL = HumanInTheLoopMiddleware({"weather": True})
END_RUN = {"jump_to": "end"}

pytestmark = pytest.mark.filterwarnings("ignore:create_react_agent")


class EchoRetriever(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager):
        return [Document(TEXT if query == "address" else "Other")]


def build_workflow(*nodes, state=MessagesState, checkpointer=None):
    named_nodes = [(f"node_{index}", node) for index, node in enumerate(nodes)]
    return StateGraph(state).add_sequence(named_nodes).add_edge(START, "node_0").compile(checkpointer)


def call_judge(text):
    ScriptedModel("Fine", model="judge").invoke(text)


def retrieve_twice():
    return " ".join(EchoRetriever().invoke(query)[0].page_content for query in ("address", "other"))


def retrieve_and_summarize():
    return ScriptedModel(TEXT).invoke(EchoRetriever().invoke("address")[0].page_content).text


def generate_and_audit():
    text = ScriptedModel(TEXT).invoke("Go").text
    weather.invoke("Oslo")
    return text


def generate_in_graph():
    graph = build_workflow(lambda state: {"messages": [ScriptedModel(TEXT).invoke("Go")]}, lambda _: call_judge("Hi"))
    return graph.invoke(QUESTION)["messages"][-1].text


@pytest.mark.parametrize("action", ["pass", "rewrite"])
@pytest.mark.parametrize("function", [retrieve_twice, retrieve_and_summarize, generate_and_audit, generate_in_graph])
def test_calls_inside_tool_have_content_only_if_its_result_passes(traced, function, action):
    search = tool("search", description="Search.")(function)
    middleware = build_middleware("wrap_tool_call", ACTIONS[action])
    build_agent(call("search"), "Done.", tools=[search], after=[middleware]).invoke(QUESTION)
    inner_names = [name for name in find_spans_with_text(traced) if name != "execute_tool search"]
    assert len(inner_names) >= 2 if action == "pass" else inner_names == []


@pytest.mark.parametrize("action", ["pass", "rewrite"])
@pytest.mark.parametrize("decorator", [after_model, after_agent])
def test_judge_of_sub_agent_has_content_only_if_answer_passes(traced, decorator, action):
    judge = decorator(lambda state, runtime: call_judge(state["messages"][-1].text))
    tools = [build_agent_tool(create_agent(ScriptedModel(TEXT), middleware=[judge]))]
    middleware = build_middleware("wrap_tool_call", ACTIONS[action])
    build_agent(call("ask"), "Done.", tools=tools, after=[middleware]).invoke(QUESTION)
    names = find_spans_with_text(traced)
    assert "chat judge" in names if action == "pass" else names == []


def test_blocked_result_is_not_the_answer(traced):
    guardrail = before_model(can_jump_to=["end"])(
        lambda state, runtime: END_RUN if ADDRESS in state["messages"][-1].text else None
    )
    build_workflow(build_agent(call("fetch"), tools=[FETCH], after=[guardrail], name="lead")).invoke(QUESTION)
    assert find_spans_with_text(traced) == []
    assert get_single(traced.named("invoke_agent lead")).attributes[OMITTED] == "blocked"


def test_prebuilt_agent_records_model_input_of_its_hook(traced):
    def rewrite_input(state):
        return {"llm_input_messages": list(map(rewrite_message, state["messages"]))}

    instrument()
    agent = create_react_agent(ScriptedModel(call("fetch"), "Done."), [FETCH], pre_model_hook=rewrite_input)
    build_workflow(agent).invoke({"messages": TEXT})
    assert find_spans_with_text(traced) == []
    assert "execute_tool fetch" in find_spans_with_text(traced, REPLACEMENT)


def test_hooks_are_reviewed_if_state_keeps_tuples(traced):
    class State(TypedDict):
        messages: Annotated[list, operator.add]
        remaining_steps: int

    instrument()
    model = ScriptedModel(call("fetch"), "Done.")
    agent = create_react_agent(model, [FETCH], state_schema=State, pre_model_hook=lambda state: {})
    agent.invoke({"messages": [("user", "Hi")]})
    assert "execute_tool fetch" in find_spans_with_text(traced)


@pytest.mark.parametrize("quote", [repr, lambda text: text[:40]], ids=["repr", "prefix"])
def test_blocked_message_is_masked_in_exception_that_quotes_a_part(traced, quote):
    @after_model
    def guardrail(state, runtime):
        raise PermissionError(f"Blocked: {quote(state['messages'][-1].text)}")

    with pytest.raises(PermissionError):
        build_agent(f"{TEXT}\nand then to everybody else", after=[guardrail]).invoke(QUESTION)
    assert find_spans_with_text(traced) == []


def test_judge_has_no_content_if_blocked_question_precedes_system_message(traced):
    guardrail = before_agent(can_jump_to=["end"])(
        lambda state, runtime: call_judge(state["messages"][0].text) or END_RUN | {"messages": [AIMessage("No")]}
    )
    build_workflow(build_agent(after=[guardrail])).invoke({"messages": [HumanMessage(TEXT), SystemMessage("Monday")]})
    assert find_spans_with_text(traced) == []


def test_judge_has_no_content_if_question_block_is_edited_in_place(traced):
    @before_model
    def guardrail(state, runtime):
        block = state["messages"][-1].content[0]
        call_judge(block["text"])
        block["text"] = REPLACEMENT

    build_agent("Hi", after=[guardrail]).invoke({"messages": [HumanMessage([{"type": "text", "text": TEXT}])]})
    assert find_spans_with_text(traced) == []


def test_judge_has_no_content_if_resumed_run_is_blocked(traced):
    @after_model
    def guardrail(state, runtime):
        call_judge(TEXT)
        raise PermissionError("Blocked")

    agent = build_agent(ASK_WEATHER, after=[guardrail, APPROVAL], checkpointer=InMemorySaver())
    agent.invoke(QUESTION, THREAD)
    with pytest.raises(PermissionError):
        agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), THREAD)
    assert get_single(traced.named("chat judge")).attributes[OMITTED] == "blocked"
    assert find_spans_with_text(traced) == []


def test_workflow_keeps_its_input_if_response_is_unchecked(traced):
    class State(TypedDict):
        question: str

    agent = build_agent(ASK_WEATHER, after=[build_middleware("after_model"), APPROVAL])
    instrument()
    workflow = build_workflow(lambda state: agent.invoke(QUESTION) and None, state=State, checkpointer=InMemorySaver())
    workflow.invoke({"question": "Is it sunny?"}, THREAD)
    assert "Is it sunny?" in get_single(traced.roots).attributes[INPUT]


def test_resume_command_is_not_the_input_of_a_workflow(traced):
    instrument()
    workflow = build_workflow(lambda state: interrupt("Color?") and None, checkpointer=InMemorySaver())
    workflow.invoke(QUESTION, THREAD)
    workflow.invoke(Command(resume="blue"), THREAD)
    attributes = traced.roots[1].attributes
    assert (attributes["lanetrace.resume.value"], attributes.get(INPUT)) == ("blue", None)


def test_wrapped_model_call_without_messages_has_a_span(traced):
    build_agent("Hi", after=[build_wrapper("wrap_model_call")], tools=[]).invoke({"messages": []})
    assert len(traced.named("chat scripted")) == 1


def test_workflow_remembers_redactor_of_agent_that_it_looks_up(traced):
    agents = {"helper": create_agent(ScriptedModel("Fine"), middleware=[PIIMiddleware("email")])}
    instrument()
    workflow = build_workflow(lambda state: call_judge(state["messages"]), lambda state: agents["helper"].invoke(state))
    for _ in range(2):
        workflow.invoke({"messages": TEXT})
    assert "REDACTED" in traced.named("chat judge")[1].attributes[INPUT]


@pytest.mark.parametrize(
    "settings", [{"options": {"capture_content": False}}, {"after": [PIIMiddleware("email")]}], ids=["off", "pii"]
)
def test_score_of_workflow_follows_agents_inside_it(traced, settings):
    agents = {"helper": build_agent("Fine", **settings)}
    instrument()
    with watch() as watched:
        build_workflow(lambda state: agents["helper"].invoke(state)).invoke(QUESTION)
    score(watched.traceparent, "helpful", 1, comment=TEXT)
    assert traced.named("evaluate helpful")
    assert find_spans_with_text(traced) == []
