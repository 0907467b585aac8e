"""The spans of each built-in middleware of LangChain and deepagents, as docs/middleware.md describes them."""

import contextlib
import json
import re
from typing import Any, NamedTuple

import pytest
from deepagents import FilesystemPermission, create_deep_agent
from deepagents import middleware as deep
from deepagents.backends import FilesystemBackend, LocalShellBackend, StateBackend
from deepagents.middleware import patch_tool_calls
from deepagents.middleware._parent_notifier import _ParentNotifierMiddleware
from deepagents.middleware._tool_exclusion import _ToolExclusionMiddleware
from deepagents.profiles.harness import _nvidia_nemotron_3_ultra as nemotron
from langchain.agents import middleware as lc
from langchain.agents.middleware.model_call_limit import ModelCallLimitExceededError
from langchain.agents.middleware.tool_call_limit import ToolCallLimitExceededError
from langchain_core.decisions import BaseDecisionModel, ClassifierResponse
from langchain_core.exceptions import ModelError, ModelRefusalError
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver

from lanetrace_otel import LaneTraceMiddleware
from lanetrace_otel.testing import ScriptedModel, call
from support.agents import (
    ASK_WEATHER,
    ROOT,
    build_agent,
    build_constant_tool,
    build_deep_agent,
    build_sub_agent,
    build_task_call,
    dedent_lines,
    weather,
)

pytestmark = pytest.mark.filterwarnings("ignore::langchain_core._api.LangChainBetaWarning")

QUESTION = "A private question"
EMAIL_ADDRESS = "ann@example.com"
HISTORY = [HumanMessage("A"), AIMessage("B"), HumanMessage("C"), AIMessage("D"), HumanMessage(QUESTION)]
CONNECTION_ERROR = ConnectionError("down")
SUMMARIZED_SPANS = """
chat summarizer for summarization
chat scripted compacted=True
execute_tool weather
chat scripted compacted=True
"""
ONE_TOOL_SPANS = "chat scripted\nexecute_tool weather\nchat scripted"
OUTLINE_LABELS = {
    "lanetrace.attempt": "attempt",
    "error.type": "error",
    "gen_ai.conversation.compacted": "compacted",
    "gen_ai.evaluation.score.label": "verdict",
    "lanetrace.result.original_chars": "evicted",
}


class Case(NamedTuple):
    class_names: str  # names of the middleware classes, separated by spaces
    build: Any  # (LaneTraceMiddleware options, directory) -> agent
    expected_spans: str  # the expected outline of the root span's descendants
    end_reason: str = "answered"
    status: str = "completed"
    raises: Any = None
    question: Any = QUESTION


def make_agent_factory(middleware, *script, **kwargs):
    """`middleware` is a factory, so that each test gets new instances."""
    return lambda options, directory: build_agent(*script, before=middleware(), options=options, **kwargs)


def make_deep_agent_factory(middleware, *script, **kwargs):
    def build(options, directory):
        backend = FilesystemBackend(directory, virtual_mode=True)
        middleware_list = [*middleware(backend), LaneTraceMiddleware(**options)]
        return create_deep_agent(ScriptedModel(*script), middleware=middleware_list, backend=backend, **kwargs)

    return build


def make_default_deep_agent_factory(*script, **kwargs):
    return make_deep_agent_factory(lambda backend: [], *script, **kwargs)


class Judge(BaseDecisionModel):
    answer: dict
    _provider = property(lambda self: "scripted")

    def _classify(self, state, questions):
        usage = {"input_tokens": 7, "output_tokens": 1}
        return ClassifierResponse(model=self.model, answers=dict.fromkeys(questions, self.answer), usage=usage)


class RefusingModel(ScriptedModel):
    disable_streaming: bool = True

    def _select_response(self, messages):
        metadata = {"finish_reason": "content_filter"}
        return AIMessage([{"type": "refusal", "refusal": "No."}], response_metadata=metadata)


def build_retry(**arguments):
    return lc.ModelRetryMiddleware(max_retries=1, initial_delay=0, **arguments)


def build_fallback(*script):
    return lc.ModelFallbackMiddleware(ScriptedModel(*script, model="fallback"))


def build_auto_mode(risk):
    return lc.AutoModeMiddleware(
        tools=["weather"], classifier=Judge(model="judge", answer={"type": "noul", "noul": risk})
    )


def build_router():
    answer = {"type": "choice", "choice": "easy", "probabilities": {"easy": 1.0}, "confidence": 1.0}
    choices = {"easy": lc.ModelChoice(ScriptedModel("Hi.", model="small"), "Easy questions")}
    return lc.ModelRouterMiddleware(
        choices=choices, instructions="Pick", classifier=Judge(model="judge", answer=answer)
    )


def build_summarizer(kind, **arguments):
    return kind(
        ScriptedModel("Summary", model="summarizer"), trigger=("messages", 5), keep=("messages", 1), **arguments
    )


class NonRetryableError(ModelError):
    is_retryable = False


def build_compaction_tool(response):
    model = ScriptedModel(response, model="summarizer")
    summarizer = deep.SummarizationMiddleware(
        model, backend=StateBackend(), trigger=("messages", 10), keep=("messages", 2)
    )
    return [summarizer, deep.SummarizationToolMiddleware(summarizer)]


def build_rubric(*results, **arguments):
    def grade(messages):
        result = results[min("iteration 0" not in messages[-1].text, len(results) - 1)]
        if isinstance(result, Exception):
            return result
        criterion = {"passed": True} if result == "satisfied" else {"passed": False, "gap": "A private gap"}
        return call(
            "GraderResponse", result=result, explanation="A private view", criteria=[{"name": "N", **criterion}]
        )

    return deep.RubricMiddleware(model=ScriptedModel(grade, model="grader"), **arguments)


def format_rubric_spans(*verdicts):
    iterations = (
        f"chat scripted\ninvoke_agent rubric_grader\n  chat grader\nevaluate rubric verdict={verdict}"
        for verdict in verdicts
    )
    return "\n".join(iterations)


def generate_pii_cases():
    """For each location of the address: the script, the question, the spans, and the spans if it is blocked."""
    fetch_spans = "chat scripted\nexecute_tool fetch"
    hook_span = "step PIIMiddleware[email].before_model error=PIIDetectionError"
    locations = {
        "input": (["Hi."], f"{QUESTION} from {EMAIL_ADDRESS}", "chat scripted", hook_span),
        "output": ([f"Ask {EMAIL_ADDRESS}"], QUESTION, "chat scripted", "chat scripted"),
        "tool_results": ([call("fetch"), "Done."], QUESTION, f"{fetch_spans}\nchat scripted", fetch_spans),
    }
    for location, (script, question, expected_spans, blocked_spans) in locations.items():
        for strategy in ("redact", "mask", "hash", "block"):
            options = {"strategy": strategy, "apply_to_input": False, f"apply_to_{location}": True}
            build = make_agent_factory(
                lambda options=options: [lc.PIIMiddleware("email", **options)],
                *script,
                tools=[build_constant_tool(EMAIL_ADDRESS)],
            )
            expected = (
                (blocked_spans, "middleware", "failed", lc.PIIDetectionError)
                if strategy == "block"
                else (expected_spans,)
            )
            yield f"PII {strategy} {location}", Case("PIIMiddleware", build, *expected, question=question)


RUBRIC_QUESTION = {"messages": QUESTION, "rubric": "A private rubric"}
CASES = {
    "model retries are exhausted": Case(
        "ModelRetryMiddleware",
        make_agent_factory(lambda: [build_retry()], CONNECTION_ERROR),
        "chat scripted attempt=1 error=ConnectionError\nchat scripted attempt=2 error=ConnectionError",
        "model_failed",
        "failed",
    ),
    "model retry raises": Case(
        "ModelRetryMiddleware",
        make_agent_factory(lambda: [build_retry(on_failure="error")], CONNECTION_ERROR),
        "chat scripted attempt=1 error=ConnectionError\nchat scripted attempt=2 error=ConnectionError",
        "raised",
        "failed",
        ConnectionError,
    ),
    "fallback succeeds": Case(
        "ModelFallbackMiddleware",
        make_agent_factory(lambda: [build_fallback("Hi.")], CONNECTION_ERROR),
        "chat scripted attempt=1 error=ConnectionError\nchat fallback attempt=2",
    ),
    "fallback fails too": Case(
        "ModelFallbackMiddleware",
        make_agent_factory(lambda: [build_fallback(TimeoutError())], CONNECTION_ERROR),
        "chat scripted attempt=1 error=ConnectionError\nchat fallback attempt=2 error=TimeoutError",
        "raised",
        "failed",
        TimeoutError,
    ),
    "refusal raises": Case(
        "ModelRefusalMiddleware",
        make_agent_factory(lambda: [lc.ModelRefusalMiddleware()], model=RefusingModel()),
        "chat scripted",
        "refused",
        "failed",
        ModelRefusalError,
    ),
    "refusal falls back": Case(
        "ModelRefusalMiddleware",
        make_agent_factory(lambda: [build_fallback("Hi."), lc.ModelRefusalMiddleware()], model=RefusingModel()),
        "chat scripted\nchat fallback attempt=2",
    ),
    "refusal persists after a retry": Case(
        "ModelRefusalMiddleware",
        make_agent_factory(
            lambda: [build_retry(retry_on=(Exception,)), lc.ModelRefusalMiddleware()], model=RefusingModel()
        ),
        "chat scripted\nchat scripted attempt=2",
        "refused",
    ),
    "model call limit ends": Case(
        "ModelCallLimitMiddleware",
        make_agent_factory(lambda: [lc.ModelCallLimitMiddleware(run_limit=1)]),
        "chat scripted\nexecute_tool weather",
        "limit",
    ),
    "model call limit raises": Case(
        "ModelCallLimitMiddleware",
        make_agent_factory(lambda: [lc.ModelCallLimitMiddleware(run_limit=1, exit_behavior="error")]),
        """
        chat scripted
        execute_tool weather
        step ModelCallLimitMiddleware.before_model error=ModelCallLimitExceededError
        """,
        "limit",
        "failed",
        ModelCallLimitExceededError,
    ),
    "tool call limit continues": Case(
        "ToolCallLimitMiddleware",
        make_agent_factory(lambda: [lc.ToolCallLimitMiddleware(run_limit=0)]),
        "chat scripted\nexecute_tool weather attempt=1 error=tool_error\nchat scripted",
    ),
    "tool call limit ends": Case(
        "ToolCallLimitMiddleware",
        make_agent_factory(lambda: [lc.ToolCallLimitMiddleware(run_limit=0, exit_behavior="end")]),
        "chat scripted\nexecute_tool weather attempt=1 error=tool_error",
        "limit",
    ),
    "tool call limit raises": Case(
        "ToolCallLimitMiddleware",
        make_agent_factory(lambda: [lc.ToolCallLimitMiddleware(run_limit=0, exit_behavior="error")]),
        "chat scripted\nstep ToolCallLimitMiddleware.after_model error=ToolCallLimitExceededError",
        "limit",
        "failed",
        ToolCallLimitExceededError,
    ),
    **dict(generate_pii_cases()),
    "tool retries are exhausted": Case(
        "ToolRetryMiddleware",
        make_agent_factory(lambda: [lc.ToolRetryMiddleware(max_retries=1, initial_delay=0)], call("broken"), "Sorry."),
        """
        chat scripted
        execute_tool broken attempt=1 error=RuntimeError
        execute_tool broken attempt=2 error=RuntimeError
        chat scripted
        """,
        status="failed",
    ),
    "tool error": Case(
        "ToolErrorMiddleware",
        make_agent_factory(
            lambda: [lc.ToolErrorMiddleware(lambda error, request: "It broke")], call("broken"), "Sorry."
        ),
        "chat scripted\nexecute_tool broken attempt=1 error=RuntimeError\nchat scripted",
        status="failed",
    ),
    "tool emulator": Case(
        "LLMToolEmulator",
        make_agent_factory(lambda: [lc.LLMToolEmulator(model=ScriptedModel("Rain", model="emulator"))]),
        "chat scripted\nexecute_tool weather\nchat emulator for tool_emulation\nchat scripted",
    ),
    "tool selector": Case(
        "LLMToolSelectorMiddleware",
        make_agent_factory(
            lambda: [lc.LLMToolSelectorMiddleware(model=ScriptedModel(call("ToolSelectionResponse", tools=[])))], "Hi."
        ),
        "chat scripted for tool_selection\nchat scripted",
    ),
    "tool search binds": Case(
        "ToolSearchMiddleware",
        make_agent_factory(
            lambda: [lc.ToolSearchMiddleware(searchable_tools=["weather"])],
            *(call("tool_search", query="weather"), ASK_WEATHER, "Sunny."),
        ),
        f"chat scripted\nexecute_tool tool_search\n{ONE_TOOL_SPANS}",
    ),
    "tool search dispatches": Case(
        "ToolSearchMiddleware",
        make_agent_factory(
            lambda: [lc.ToolSearchMiddleware(searchable_tools=["weather"], loading="dispatch")],
            *(call("call_tool", name="nothing"), call("call_tool", name="weather", arguments={"city": "Oslo"}), "Sun."),
        ),
        f"chat scripted\nexecute_tool call_tool attempt=1 error=tool_error\n{ONE_TOOL_SPANS}",
    ),
    "provider tool search": Case(
        "ProviderToolSearchMiddleware",
        make_agent_factory(
            lambda: [lc.ProviderToolSearchMiddleware(searchable_tools=["weather"])],
            model=ScriptedModel(ASK_WEATHER, "Sunny.", provider="openai"),
        ),
        ONE_TOOL_SPANS,
    ),
    "model router": Case(
        "ModelRouterMiddleware", make_agent_factory(lambda: [build_router()]), "chat judge for decision\nchat small"
    ),
    "auto mode allows": Case(
        "AutoModeMiddleware",
        make_agent_factory(lambda: [build_auto_mode(0.0)]),
        "chat scripted\nchat judge for decision\nexecute_tool weather\nchat scripted",
    ),
    "auto mode blocks": Case(
        "AutoModeMiddleware",
        make_agent_factory(lambda: [build_auto_mode(1.0)]),
        "chat scripted\nexecute_tool weather attempt=1 error=tool_error\nchat judge for decision\nchat scripted",
    ),
    "approval": Case(
        "HumanInTheLoopMiddleware",
        make_agent_factory(lambda: [lc.HumanInTheLoopMiddleware({"weather": True})], checkpointer=InMemorySaver()),
        "chat scripted",
        "paused",
        "interrupted",
    ),
    "to-do list": Case(
        "TodoListMiddleware",
        make_agent_factory(lambda: [lc.TodoListMiddleware()], call("write_todos", todos=[]), "Done."),
        "chat scripted\nexecute_tool write_todos\nchat scripted",
    ),
    "shell": Case(
        "ShellToolMiddleware",
        lambda options, directory: build_agent(
            call("shell", command="false"), "Sorry.", before=[lc.ShellToolMiddleware(directory)], options=options
        ),
        "chat scripted\nexecute_tool shell attempt=1 error=nonzero_exit\nchat scripted",
    ),
    "file search": Case(
        "FilesystemFileSearchMiddleware",
        lambda options, directory: build_agent(
            *(call("glob_search", pattern="*"), call("grep_search", pattern="("), "Sorry."),
            before=[lc.FilesystemFileSearchMiddleware(root_path=str(directory))],
            options=options,
        ),
        """
        chat scripted
        execute_tool glob_search
        chat scripted
        execute_tool grep_search attempt=1 error=invalid_arguments
        chat scripted
        """,
    ),
    "summarization": Case(
        "SummarizationMiddleware",
        make_agent_factory(lambda: [build_summarizer(lc.SummarizationMiddleware)], system_prompt="Be brief"),
        SUMMARIZED_SPANS,
        question=HISTORY,
    ),
    "context editing": Case(
        "ContextEditingMiddleware",
        make_agent_factory(
            lambda: [lc.ContextEditingMiddleware(edits=[lc.ClearToolUsesEdit(trigger=1, keep=1)])],
            *(ASK_WEATHER, ASK_WEATHER, "Sunny."),
        ),
        f"{ONE_TOOL_SPANS}\nexecute_tool weather\nchat scripted compacted=True",
    ),
    "deepagents' defaults": Case(
        "FilesystemMiddleware UnsupportedContentMiddleware",
        make_default_deep_agent_factory(
            call("write_file", file_path="/a", content="A"), call("read_file", file_path="/b"), "Done."
        ),
        """
        chat scripted
        execute_tool write_file
        chat scripted
        execute_tool read_file attempt=1 error=tool_error
        chat scripted
        """,
    ),
    "eviction": Case(
        "FilesystemMiddleware",
        make_default_deep_agent_factory(call("fetch"), "Done.", tools=[build_constant_tool("private\n" * 20_000)]),
        "chat scripted\nexecute_tool fetch evicted=160000\nchat scripted",
    ),
    "execute": Case(
        "FilesystemMiddleware",
        lambda options, directory: build_deep_agent(
            call("execute", command="exit 3"), "Sorry.", backend=LocalShellBackend(directory), options=options
        ),
        "chat scripted\nexecute_tool execute attempt=1 error=nonzero_exit\nchat scripted",
    ),
    "permissions deny": Case(
        "FilesystemMiddleware",
        make_default_deep_agent_factory(
            *(call("write_file", file_path="/a", content="A"), "Sorry."),
            permissions=[FilesystemPermission(["write"], ["/**"], "deny")],
        ),
        "chat scripted\nexecute_tool write_file attempt=1 error=tool_error\nchat scripted",
    ),
    "permissions interrupt": Case(
        "FilesystemMiddleware",
        make_default_deep_agent_factory(
            call("write_file", file_path="/a", content="A"),
            permissions=[FilesystemPermission(["write"], ["/**"], "interrupt")],
            checkpointer=InMemorySaver(),
        ),
        "chat scripted",
        "paused",
        "interrupted",
    ),
    "skills and memory": Case(
        "SkillsMiddleware MemoryMiddleware",
        make_default_deep_agent_factory(
            call("read_file", file_path="/skills/a/SKILL.md"), "Hi.", skills=["/skills"], memory=["/AGENTS.md"]
        ),
        "chat scripted\nexecute_tool read_file\nchat scripted",
    ),
    "an earlier turn's unanswered call is patched": Case(
        "PatchToolCallsMiddleware",
        make_default_deep_agent_factory("Hi."),
        "chat scripted",
        question=[HumanMessage("A"), AIMessage("", tool_calls=[{**ASK_WEATHER, "id": "1"}]), HumanMessage(QUESTION)],
    ),
    "an excluded tool": Case(
        "_ToolExclusionMiddleware",
        make_agent_factory(lambda: [_ToolExclusionMiddleware(excluded=frozenset(["weather"]))]),
        "chat scripted\nexecute_tool weather attempt=1 error=unknown_tool\nchat scripted",
    ),
    "sub-agent": Case(
        "SubAgentMiddleware",
        make_default_deep_agent_factory(
            build_task_call("poet"), "Done.", subagents=[build_sub_agent("poet", "Roses.")]
        ),
        "chat scripted\nexecute_tool task\n  invoke_agent poet\n    chat scripted\nchat scripted",
    ),
    "a forked sub-agent may not delegate": Case(
        "_ForkTaskToolMiddleware",
        make_default_deep_agent_factory(
            *(build_task_call("poet"), "Done."),
            subagents=[{"name": "poet", "description": "A poet", "mode": "fork"}],
        ),
        """
        chat scripted
        execute_tool task
          invoke_agent poet
            chat scripted
            execute_tool task attempt=1 error=tool_error
            chat scripted
        chat scripted
        """,
    ),
    "async sub-agent": Case(
        "AsyncSubAgentMiddleware _ParentNotifierMiddleware",
        make_agent_factory(
            lambda: [
                deep.AsyncSubAgentMiddleware(async_subagents=[{"name": "poet", "description": "A", "graph_id": "a"}]),
                _ParentNotifierMiddleware(),
            ],
            *(call("start_async_task", subagent_type="painter", description="Paint"), "Sorry."),
        ),
        "chat scripted\nexecute_tool start_async_task attempt=1 error=unknown_sub_agent\nchat scripted",
    ),
    "deepagents' summarization": Case(
        "_DeepAgentsSummarizationMiddleware",
        make_deep_agent_factory(
            lambda backend: [build_summarizer(deep.SummarizationMiddleware, backend=backend)],
            ASK_WEATHER,
            "Sunny.",
            tools=[weather],
        ),
        SUMMARIZED_SPANS,
        question=HISTORY,
    ),
    "the compaction tool": Case(
        "SummarizationToolMiddleware",
        make_agent_factory(
            lambda: build_compaction_tool("Summary"),
            lambda messages: "Done." if messages[-1].type == "tool" else call("compact_conversation"),
        ),
        """
        chat scripted
        execute_tool compact_conversation
          chat summarizer for summarization
        chat scripted compacted=True
        """,
        question=HISTORY,
    ),
    "the compaction tool fails": Case(
        "SummarizationToolMiddleware",
        make_agent_factory(
            lambda: build_compaction_tool(NonRetryableError("down")), call("compact_conversation"), "Done."
        ),
        """
        chat scripted
        execute_tool compact_conversation attempt=1 error=tool_error
          chat summarizer for summarization attempt=1 error=NonRetryableError
        chat scripted
        """,
        question=HISTORY,
    ),
    "rubric is satisfied after a revision": Case(
        "RubricMiddleware",
        make_agent_factory(lambda: [build_rubric("needs_revision", "satisfied")], "Hi."),
        format_rubric_spans("needs_revision", "satisfied"),
        question=RUBRIC_QUESTION,
    ),
    "rubric reaches max_iterations": Case(
        "RubricMiddleware",
        make_agent_factory(lambda: [build_rubric("needs_revision", max_iterations=1)], "Hi."),
        format_rubric_spans("max_iterations_reached"),
        question=RUBRIC_QUESTION,
    ),
    "rubric's grader fails": Case(
        "RubricMiddleware",
        make_agent_factory(lambda: [build_rubric(CONNECTION_ERROR)], "Hi."),
        """
        chat scripted
        invoke_agent rubric_grader error=ConnectionError
          chat grader attempt=1 error=ConnectionError
        evaluate rubric verdict=grader_error
        """,
        question=RUBRIC_QUESTION,
    ),
    "the Nemotron profile": Case(
        "NemotronReasoningTagCleanupMiddleware FinalAnswerGuardMiddleware",
        make_agent_factory(nemotron._build_extra_middleware, ASK_WEATHER, "<think>Hm</think>Sunny in Oslo."),
        f"{ONE_TOOL_SPANS}\n{ONE_TOOL_SPANS}",  # one of its hooks rejects the first answer
    ),
    "the Nemotron profile's budget": Case(
        "NemotronProgressBudgetMiddleware",
        make_agent_factory(lambda: [nemotron.NemotronProgressBudgetMiddleware(max_model_calls=1)]),
        "chat scripted\nexecute_tool weather",
        "limit",
    ),
}


def iter_outline_lines(root):
    for span, path in root.walk():
        purpose = span.attributes.get("lanetrace.purpose", "agent")
        labels = [
            f"{label}={str(span.attributes[key]).rpartition('.')[2]}"
            for key, label in OUTLINE_LABELS.items()
            if key in span.attributes
        ]
        if span is not root:
            yield "  " * (len(path) - 1) + " ".join([span.name, *[f"for {purpose}"] * (purpose != "agent"), *labels])


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "skills/a").mkdir(parents=True)
    (tmp_path / "skills/a/SKILL.md").write_text("---\nname: a\ndescription: A private skill\n---\nDo it.")
    (tmp_path / "AGENTS.md").write_text("A private memory")
    return tmp_path


@pytest.mark.parametrize("run", ["invoke", pytest.param("astream", marks=pytest.mark.extended)], indirect=True)
@pytest.mark.parametrize("capture_content", [True, False], ids=["content", "no content"])
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_spans_of_builtin_middleware(traced, run, directory, caplog, request, case, capture_content):
    caplog.set_level("CRITICAL", "deepagents")  # deepagents logs the failures that these cases cause
    caplog.handler.setLevel("WARNING")
    agent = case.build({"capture_content": capture_content}, directory)
    with pytest.raises(case.raises) if case.raises else contextlib.nullcontext():
        run(agent, case.question, {"configurable": {"thread_id": request.node.name}})
    (root,) = traced.roots
    assert "\n".join(iter_outline_lines(root)) == dedent_lines(case.expected_spans)
    assert root.attributes["lanetrace.run.end_reason"] == case.end_reason
    assert root.attributes["lanetrace.run.status"] == case.status
    assert (root.error is not None) == bool(case.raises or case.end_reason == "model_failed")
    assert all((span.error is not None) == ("error.type" in span.attributes) for span in traced.spans)
    input_tokens = sum(span.attributes.get("gen_ai.usage.input_tokens", 0) for span in traced.spans)
    assert root.attributes.get("lanetrace.total.input_tokens", 0) == input_tokens
    serialized_spans = json.dumps([(span.attributes, span.error, span.events) for span in traced.spans])
    assert EMAIL_ADDRESS not in serialized_spans
    has_model_call = any(span.name.startswith("chat") for span in traced.spans)
    assert ("private" in serialized_spans) == (capture_content and has_model_call)


def test_verdict_has_explanation_unless_later_hook_replaces_answer(traced):
    @lc.after_agent
    def replace_answer(state, runtime):
        return {"messages": [AIMessage("Withheld.", id=state["messages"][-1].id)]}

    for later_hooks in ([], [replace_answer]):
        build_agent("Hi.", before=[*later_hooks, build_rubric("needs_revision", max_iterations=1)]).invoke(
            RUBRIC_QUESTION
        )
    explanations = [span.attributes.get("gen_ai.evaluation.explanation") for span in traced.named("evaluate rubric")]
    assert explanations == ["A private view\nN: A private gap", None]


@pytest.mark.parametrize("kind", ["langchain", "deepagents"])
def test_later_run_on_summarized_thread_is_marked_compacted(traced, tmp_path, kind):
    options = {"backend": FilesystemBackend(tmp_path, virtual_mode=True)} if kind == "deepagents" else {}
    summarizer = build_summarizer((deep if options else lc).SummarizationMiddleware, **options)
    agent = build_agent("Hi.", before=[summarizer], checkpointer=InMemorySaver())
    for question in ("A", "B", "C", "D"):
        agent.invoke({"messages": question}, {"configurable": {"thread_id": "1"}})
    compacted_flags = [span.attributes.get("gen_ai.conversation.compacted") for span in traced.named("chat scripted")]
    assert compacted_flags == [None, None, True, True]


def test_documented_middleware_classes_exist_and_are_tested():
    documented_names = set(re.findall(r"`(\w+Middleware|LLMToolEmulator)`", (ROOT / "docs/middleware.md").read_text()))
    documented_names.discard("LaneTraceMiddleware")
    assert "PIIMiddleware" in documented_names
    assert documented_names - {*lc.__all__, *deep.__all__, *vars(patch_tool_calls)} == set()
    assert documented_names - {name for case in CASES.values() for name in case.class_names.split()} == set()
