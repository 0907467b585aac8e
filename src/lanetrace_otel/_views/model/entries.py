"""The entries of a conversation, independent of any output format. Their strings are not escaped."""

from dataclasses import dataclass, field
from enum import StrEnum

from lanetrace_otel._views.model.messages import Content
from lanetrace_otel._views.model.run import Run
from lanetrace_otel._views.model.span import Span
from lanetrace_otel._views.model.totals import Totals

type Entry = MessageEntry | ModelCallEntry | ToolCallEntry | AgentEntry | NoteEntry


class MessageKind(StrEnum):
    SYSTEM = "system"  # a system prompt, shown once for each agent and again if it changes
    HISTORY = "history"  # from before the first turn that was read
    QUESTION = "question"
    INPUT = "input"  # another message that a model received, such as a summary or a reminder from middleware
    REASONING = "reasoning"
    RESPONSE = "response"  # a model's text that is not the final answer
    ANSWER = "answer"


class NoteKind(StrEnum):
    PAUSE = "pause"
    RESUME = "resume"
    SCORE = "score"
    STEP = "step"
    ERROR = "error"  # raised outside a model or tool call
    OMITTED = "omitted"  # content that the trace lacks, or that the view does not show
    UNFINISHED = "unfinished"


@dataclass(slots=True)
class MessageEntry:
    kind: MessageKind
    role: str  # user, assistant or system
    content: Content
    span: Span


@dataclass(slots=True)
class ModelCallEntry:
    span: Span
    model: str
    totals: Totals
    labels: list[str]  # such as "summarization", "attempt 2" or "finish reason length"
    error: str | None
    messages: list[MessageEntry]  # REASONING, then RESPONSE or ANSWER; tool calls follow as entries of their own


@dataclass(slots=True)
class ToolCallEntry:
    """A tool call, a handoff or a retriever call."""

    span: Span | None  # None if the model requested the call and the trace has no span for it
    name: str
    arguments: Content | None  # None with content off, and for a retry or resume with the same arguments
    result: Content | None = None  # None also if it repeats the answer of the sub-agent in `entries`
    error: str | None = None  # None also if the error passed through from `entries`; `span.error` is set then
    labels: list[str] = field(default_factory=list)  # such as "approved", "repeat 3" or "awaiting approval"
    entries: list[Entry] = field(default_factory=list)  # what ran inside the call


@dataclass(slots=True)
class AgentEntry:
    """A sub-agent, or an agent inside a workflow."""

    span: Span
    name: str
    ending: str  # the end reason, or unfinished, failed or completed
    totals: Totals
    entries: list[Entry]


@dataclass(slots=True)
class NoteEntry:
    kind: NoteKind
    text: str
    span: Span
    content: Content | None = None  # such as an interrupt's value or a score's comment


@dataclass(slots=True)
class Turn:
    """One question and everything up to its answer. A paused run and its resumes are one turn."""

    number: int
    runs: list[Run]
    totals: Totals
    entries: list[Entry]

    @property
    def duration(self) -> int:
        """In nanoseconds, without the time between a pause and its resume."""
        return sum(run.root.duration for run in self.runs)
