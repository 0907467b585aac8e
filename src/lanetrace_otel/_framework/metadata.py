"""The metadata, tags and ids that LangGraph, LangChain and deepagents pass to callbacks."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

from langgraph.types import Interrupt

from lanetrace_otel._logging import log_once

type Metadata = Mapping[str, Any]
type CallbackEvent = Mapping[str, Any]  # the keyword arguments of a callback

FIRST_STEP = 1  # of a graph that starts with new input
MAX_INTERRUPTS_PER_TASK = 64

_CONVERSATION_KEYS = ("thread_id", "session_id", "conversation_id")
_FRAMEWORK_TAG_PREFIXES = (
    "seq:step:",
    "graph:step:",
    "map:key:",
    "langsmith:",
    "retry:attempt:",
    "branch:",
    "condition:",
    "nostream",
)


def warn_of_framework_change(symptom: str) -> None:
    message = "LangGraph or LangChain does not behave as this version expects (%s), so traces may be incomplete."
    log_once("framework", logging.WARNING, message, symptom)


def may_be_graph(metadata: Metadata) -> bool:
    """Every graph has this key, and so does everything that runs inside one."""
    return "ls_integration" in metadata


def get_namespace(metadata: Metadata) -> str:
    """Return the string that identifies one task of one graph run."""
    namespace: str = metadata.get("langgraph_checkpoint_ns", "")
    return namespace


def get_step_number(metadata: Metadata) -> int:
    if "langgraph_step" not in metadata or "langgraph_checkpoint_ns" not in metadata:
        warn_of_framework_change("a node lacks its step or its namespace")
    step_number: int = metadata.get("langgraph_step", FIRST_STEP)
    return step_number


def is_task(name: str, metadata: Metadata, enclosing_namespace: str) -> bool:
    """Whether a chain is a node or a functional API task, other than the one that it runs in."""
    return metadata.get("langgraph_node") == name and get_namespace(metadata) != enclosing_namespace


def get_task_id(metadata: Metadata) -> str:
    """LangGraph derives the id from the checkpoint, so it is the same before and after a pause, in any process."""
    return get_namespace(metadata).rpartition(":")[2]


def select_resume_value(resume: Any, namespace: str) -> Any:
    """Return the value for the task in `namespace`. `resume` is one value, or a dict of values by interrupt id."""
    if isinstance(resume, dict):
        for index in reversed(range(MAX_INTERRUPTS_PER_TASK)):
            interrupt_id = Interrupt.from_ns(None, f"{namespace}|{index}" if index else namespace).id
            if interrupt_id in resume:
                return resume[interrupt_id]
    return resume


def get_thread_id(metadata: Metadata) -> Any:
    return metadata.get("thread_id")


def get_conversation_id(metadata: Metadata) -> Any:
    """Return LangGraph's thread id, or else one of the other keys by which LangSmith groups a conversation."""
    for key in _CONVERSATION_KEYS:
        if (conversation_id := metadata.get(key)) is not None:
            return conversation_id
    return None


def get_agent_name(metadata: Metadata) -> str | None:
    """Everything inside an agent inherits this key."""
    return metadata.get("lc_agent_name")


def get_source(fields: Metadata) -> Any:
    """Return what middleware made a call or a message for. `fields` is its metadata or its `additional_kwargs`."""
    return fields.get("lc_source")


def add_default_source(metadata: Metadata, source: str) -> Metadata:
    return {"lc_source": source, **metadata}


def is_decision_model(event: CallbackEvent) -> bool:
    """A decision model is announced as a chain."""
    return event.get("run_type") == "llm"


def select_user_tags(tags: Iterable[Any]) -> list[str]:
    return [tag for tag in tags if isinstance(tag, str) and not tag.startswith(_FRAMEWORK_TAG_PREFIXES)]
