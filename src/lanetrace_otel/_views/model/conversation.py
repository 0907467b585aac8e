"""Converts span trees into conversation entries, in which each message occurs once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._views.model import annotations
from lanetrace_otel._views.model.entries import (
    AgentEntry,
    Entry,
    MessageEntry,
    MessageKind,
    ModelCallEntry,
    NoteEntry,
    NoteKind,
    ToolCallEntry,
)
from lanetrace_otel._views.model.history import MessageHistory
from lanetrace_otel._views.model.messages import (
    Content,
    Message,
    ToolRequest,
    get_content,
    parse_input_messages,
    parse_output_messages,
    parse_system_instructions,
)
from lanetrace_otel._views.model.outcomes import describe_ending, describe_error, get_unusual_outcome
from lanetrace_otel._views.model.repeats import (
    add_answer,
    choose_longer,
    find_last_message,
    remove_repeats_of_sub_agent,
)
from lanetrace_otel._views.model.run import Run
from lanetrace_otel._views.model.span import (
    AGENT_KINDS,
    ARGUMENT_KEYS,
    CALL_NAME_KEYS,
    QUERY_KINDS,
    RESULT_KEYS,
    TOOL_KINDS,
    Span,
    SpanKind,
)
from lanetrace_otel._views.model.totals import Totals

MAX_NESTING_DEPTH = 24


@dataclass(slots=True)
class _Scope:
    """The conversation that the spans at one position in the tree belong to."""

    history: MessageHistory
    depth: int = 0
    has_question: bool = False  # whether an enclosing entry of the same conversation has shown the question


class _IncompleteCall(NamedTuple):
    """A tool call that failed or was interrupted. Its retry or resume has the same call id."""

    arguments: Content | None
    sub_agent_history: MessageHistory


@dataclass(slots=True)
class _TurnState:
    """What the runs of one turn share. Keys are tool call ids."""

    tool_spans: dict[str | None, Span]
    ending: str = ""
    requests: dict[str | None, ToolRequest] = field(default_factory=dict)
    tool_entries: dict[str | None, ToolCallEntry] = field(default_factory=dict)
    incomplete_calls: dict[str | None, _IncompleteCall] = field(default_factory=dict)


class ConversationBuilder:
    """Builds the entries of consecutive turns. A model's input repeats earlier turns, so it keeps their messages."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._model_calls = {span for run in runs for span in run.calls.model_calls}
        self._tool_calls = {span for run in runs for span in run.calls.tool_calls}
        self._errors = {span for run in runs for span in run.calls.errors}
        self._foreign_spans = {span for run in runs if not run.root.event for span in run.spans}
        self._history = MessageHistory()
        self._system_prompts: dict[str | None, Content] = {}  # the latest of each agent
        self._turn = _TurnState({})

    def build_turn_entries(self, runs: Sequence[Run]) -> list[Entry]:
        """`runs` is one run, followed by its resumes."""
        spans = [span for run in runs for span in run.root.iter_subtree() if span in self._tool_calls]
        tool_spans = {span.get_string(names.TOOL_CALL_ID): span for span in spans}
        self._turn = _TurnState(tool_spans, ending=describe_ending(runs[-1].root))
        entries: list[Entry] = []
        paused_root = None
        for run in runs:
            root = run.root
            scope = _Scope(self._history, has_question=paused_root is not None)
            entries += self._build_question(root, scope)
            if paused_root or names.RESUME_PAUSE_ID in root.attributes:
                entries.append(annotations.build_resume_note(root, paused_root))
            entries += self._build_body(root, replace(scope, has_question=True))
            entries += annotations.iter_closing_notes(root)
            paused_root = root
        return entries

    def _build_question(self, agent: Span, scope: _Scope, is_repeatable: bool = True) -> list[Entry]:
        """Return the system prompt, the history that has not been shown, and the question."""
        first_call = next((span for span in self._iter_visible(agent) if self._is_agent_call(span)), None)
        question = find_question(agent, [first_call] if first_call else [])
        entries: list[Entry] = []
        if first_call:
            messages = parse_input_messages(first_call)
            entries += self._build_system_prompt(first_call, messages)
            matches = [index for index, message in enumerate(messages) if _is_any_of(message.content, question)]
            past = [
                message for message in messages[: max(matches, default=0)] if not _is_any_of(message.content, question)
            ]
            entries += self._build_unseen_messages(MessageKind.HISTORY, past, first_call, scope)
        for content in question:
            if scope.history.add("user", content) or (is_repeatable and not scope.has_question):
                entries.append(MessageEntry(MessageKind.QUESTION, "user", content, agent))
        return entries

    def _build_body(self, agent: Span, scope: _Scope) -> list[Entry]:
        entries = self._build_entries(self._iter_visible(agent), scope)
        if agent.kind in AGENT_KINDS or agent.kind is SpanKind.OTHER:
            entries += annotations.iter_omission_notes(agent)
            if agent in self._errors:
                entries.append(NoteEntry(NoteKind.ERROR, describe_error(agent), agent))
        if agent not in self._model_calls:
            add_answer(agent, entries, scope.history)
        return entries

    def _iter_visible(self, span: Span, *, include_self: bool = True) -> Iterator[Span]:
        """Yield the spans that get an entry at this level. Steps and unrelated spans do not nest their children."""
        is_call = span in self._model_calls or span in self._tool_calls or span.kind in QUERY_KINDS
        stack = [span] if is_call and include_self else span.children[::-1]
        while stack:
            child = stack.pop()
            is_known = bool(child.event) or child in self._foreign_spans
            if is_known:
                yield child
            if not is_known or child.kind not in (*AGENT_KINDS, *TOOL_KINDS, *QUERY_KINDS):
                stack += reversed(child.children)

    def _is_agent_call(self, span: Span) -> bool:
        return span in self._model_calls and span.get_string(names.PURPOSE) in ("agent", "direct", None)

    def _build_entries(self, spans: Iterator[Span], scope: _Scope) -> list[Entry]:
        entries: list[Entry] = []
        for span in spans:
            if scope.depth > MAX_NESTING_DEPTH:
                return [NoteEntry(NoteKind.OMITTED, f"Calls nested deeper than {MAX_NESTING_DEPTH} levels", span)]
            if span in self._model_calls:
                entries += self._build_model_call(span, scope)
            elif span in self._tool_calls or span.kind in QUERY_KINDS:
                entries.append(self._build_tool_call(span, scope))
            elif span.kind in AGENT_KINDS:
                self._add_agent(span, entries, scope)
            elif span.kind is SpanKind.SCORE:
                entries.append(annotations.build_score_note(span))
            else:
                if span.kind is SpanKind.STEP and not span.is_placeholder:
                    entries.append(annotations.build_step_note(span))
                if span in self._errors:
                    entries.append(NoteEntry(NoteKind.ERROR, f"{span.name}: {describe_error(span)}", span))
        return entries

    def _add_agent(self, span: Span, entries: list[Entry], scope: _Scope) -> None:
        """The handoff to an unfinished sub-agent has no span yet, so nest the agent under the model's request."""
        name = span.get_string(names.AGENT_NAME) or span.name
        requests = (
            entry for entry in entries if isinstance(entry, ToolCallEntry) and not entry.span and not entry.entries
        )
        handoff = None
        if span.is_placeholder:
            handoff = next(
                (entry for entry in requests if entry.arguments and f'"{name}"' in entry.arguments.text), None
            )
        history = MessageHistory() if handoff else scope.history
        agent_scope = _Scope(history, scope.depth + 1, has_question=True)
        agent_entries = self._build_question(span, agent_scope) + self._build_body(span, agent_scope)
        agent = AgentEntry(span, name, describe_ending(span), self._compute_totals(span), agent_entries)
        (handoff.entries if handoff else entries).append(agent)
        if handoff:
            remove_repeats_of_sub_agent(handoff)

    def _compute_totals(self, root: Span) -> Totals:
        spans = list(root.iter_subtree())
        model_calls = [span for span in spans if span in self._model_calls]
        return Totals.from_calls(
            model_calls, len(self._tool_calls.intersection(spans)), len(self._errors.intersection(spans))
        )

    def _build_system_prompt(self, span: Span, messages: list[Message]) -> list[Entry]:
        prompt = parse_system_instructions(span)
        if prompt is None and messages and messages[0].role == "system":
            prompt = messages.pop(0).content
        key = f"{span.get_string(names.AGENT_NAME)} {span.get_string(names.PURPOSE)}"
        if prompt is None or self._system_prompts.get(key) == prompt:
            return []
        self._system_prompts[key] = prompt
        return [MessageEntry(MessageKind.SYSTEM, "system", prompt, span)]

    def _build_unseen_messages(
        self, kind: MessageKind, messages: list[Message], span: Span, scope: _Scope
    ) -> list[Entry]:
        return [
            MessageEntry(kind, message.role, message.content, span)
            for message in messages
            if message.content and message.role != "tool" and scope.history.add(message.role, message.content)
        ]

    def _build_model_call(self, span: Span, scope: _Scope) -> list[Entry]:
        inputs = parse_input_messages(span)
        entries = self._build_system_prompt(span, inputs)
        entries += self._build_unseen_messages(MessageKind.INPUT, inputs, span, scope)
        for message in inputs:
            self._complete_tool_results(message)
        outputs = parse_output_messages(span)
        messages = []
        for message in outputs:
            if message.reasoning:
                messages.append(MessageEntry(MessageKind.REASONING, "assistant", message.reasoning, span))
            if message.content:
                scope.history.add("assistant", message.content)
                messages.append(MessageEntry(MessageKind.RESPONSE, "assistant", message.content, span))
        model = span.get_string(names.REQUEST_MODEL, names.RESPONSE_MODEL) or span.name
        error = None if span.error is None else describe_error(span)
        labels = annotations.list_model_call_labels(span)
        entries.append(ModelCallEntry(span, model, Totals.from_calls([span]), labels, error, messages))
        for request in (request for message in outputs for request in message.tool_requests):
            entries += self._build_request_without_span(request)
        return entries

    def _build_request_without_span(self, request: ToolRequest) -> list[Entry]:
        """A request is shown through its tool span, unless there is none or a person edited the arguments."""
        self._turn.requests[request.call_id] = request
        self._turn.incomplete_calls.pop(request.call_id, None)  # some providers reuse ids
        span = self._turn.tool_spans.get(request.call_id)
        if span and span.get_string(names.DECISION) != "edit":
            return []
        label = {"paused": "waiting", "unfinished": "unfinished"}.get(self._turn.ending, "no span")
        entry = ToolCallEntry(None, request.name, request.arguments, labels=["as requested" if span else label])
        if not span:
            self._turn.tool_entries[request.call_id] = entry
        return [entry]

    def _complete_tool_results(self, message: Message) -> None:
        """A model's input can have a result that the tool span lacks, or more of a truncated one."""
        for call_id, result in message.tool_results.items():
            entry = self._turn.tool_entries.pop(call_id, None)
            if entry is None or find_last_message(entry.entries):
                continue
            if entry.result is None and not (entry.error and entry.error.endswith(result.text)):
                entry.result = result
            elif entry.result:
                entry.result = choose_longer(entry.result, result)

    def _build_tool_call(self, span: Span, scope: _Scope) -> ToolCallEntry:
        turn = self._turn
        call_id = span.get_string(names.TOOL_CALL_ID)
        request = turn.requests.get(call_id) if call_id else None
        arguments = get_content(span, *ARGUMENT_KEYS)
        arguments = arguments or (request.arguments if request else None)
        earlier = turn.incomplete_calls.pop(call_id, None) if call_id else None
        history = earlier.sub_agent_history if earlier else MessageHistory()
        entry = ToolCallEntry(
            span=span,
            name=span.get_string(*CALL_NAME_KEYS) or span.name,
            arguments=None if earlier and earlier.arguments == arguments else arguments,
            result=get_content(span, *RESULT_KEYS),
            error=describe_error(span) if span in self._errors else None,
            labels=annotations.list_tool_call_labels(span),
            entries=self._build_entries(self._iter_visible(span, include_self=False), _Scope(history, scope.depth + 1)),
        )
        if entry.error and entry.result and entry.result.is_same_message(Content(span.error or "")):
            entry.result = None
        if (target := span.get_string(names.TRANSFER_TARGET)) and not entry.entries:
            entry.labels.insert(0, f"to {target}")
        remove_repeats_of_sub_agent(entry)
        turn.tool_entries[call_id] = entry
        if get_unusual_outcome(span):
            turn.incomplete_calls[call_id] = _IncompleteCall(arguments, history)
        return entry


def find_question(agent: Span, model_calls: Sequence[Span]) -> list[Content]:
    """Return the agent's input, or else the newest user message of its first model call."""
    if agent.kind in AGENT_KINDS and agent.event and not agent.is_placeholder:
        return [message.content for message in parse_input_messages(agent) if message.content]
    for span in (agent, *model_calls[:1]):
        for message in reversed(parse_input_messages(span)):
            if message.role == "user" and message.content:
                return [message.content]
    return []


def _is_any_of(content: Content | None, candidates: Sequence[Content]) -> bool:
    return content is not None and any(map(content.is_same_message, candidates))
