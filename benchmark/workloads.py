"""The rows of the benchmark's tables."""

import enum
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import agents
import texts
from langchain.agents.middleware import PIIMiddleware, wrap_tool_call


class Group(enum.StrEnum):
    MAIN = "main"  # Also run with the other settings.
    OTHER = "other"
    SCALING = "scaling"  # Without the peers, whose batches would exceed the exporter's size limit.
    FEATURES = "features"
    INPUTS = "inputs"  # Inputs that only the features use, without a feature.


@dataclass(frozen=True)
class Workload:
    key: str
    title: str
    group: Group
    run_count: int  # In one sample.
    build_run: Callable
    is_long: bool = False  # One run takes about a second, so it gets few samples.
    requires_instrument: bool = False  # It has no agent that could take the middleware.
    uses_full_limits: bool = False
    uses_output_file: bool = False
    input_key: str | None = None  # Of a feature's row: the same workload without the feature.


@wrap_tool_call
def log_tool_call(request, handler):
    """A pass-through hook, as a logger is."""
    return handler(request)


def _build_turns(turn_count, result_length=2000, **keywords):
    return partial(agents.build_turns_run, turn_count=turn_count, result_length=result_length, **keywords)


def _build_history(message_count, result_length):
    return partial(agents.build_history_run, message_count=message_count, result_length=result_length)


def _build_pii_middleware(pii_type):
    return PIIMiddleware(pii_type, apply_to_output=True, apply_to_tool_results=True)


_PLAIN_WORKLOADS = [
    Workload("one-tool", "one tool call", Group.MAIN, 30, _build_turns(1, 200)),
    Workload("20-turns", "20 tool turns, 2 kB results", Group.MAIN, 3, _build_turns(20)),
    Workload("deep-agent", "deep agent, two sub-agents", Group.MAIN, 4, agents.build_deep_agent_run),
    Workload("history", "200-message history, 20 kB results", Group.MAIN, 8, _build_history(200, 20_000)),
    Workload("stream", "async stream of 300 tokens", Group.MAIN, 10, agents.build_token_stream_run),
    Workload("ainvoke", "one tool call, ainvoke", Group.OTHER, 25, agents.build_async_run),
    Workload("one-tool-stream", "one tool call, stream", Group.OTHER, 15, agents.build_streamed_run),
    Workload("per-request", "agent and middleware built per request", Group.OTHER, 12, agents.build_per_request_run),
    Workload("scripts", "5 turns, prose in four scripts", Group.OTHER, 6, _build_turns(5, text=texts.FOUR_SCRIPTS)),
    Workload("code", "5 turns, code", Group.OTHER, 6, _build_turns(5, text=texts.CODE)),
    Workload("json", "5 turns, JSON", Group.OTHER, 6, _build_turns(5, text=texts.RECORDS)),
    Workload("parallel-tools", "10 parallel tools", Group.OTHER, 5, agents.build_parallel_tools_run),
    Workload("60-tools", "60 tools offered", Group.OTHER, 15, agents.build_many_tools_run),
    Workload("secrets", "5 turns, text with secrets", Group.OTHER, 6, _build_turns(5, text=texts.SECRETS)),
    Workload(
        "pii",
        "5 turns, PIIMiddleware without a match",
        Group.OTHER,
        5,
        _build_turns(5, other_middleware=[_build_pii_middleware("credit_card")]),
    ),
    Workload("graph", "graph of four nodes", Group.OTHER, 30, agents.build_graph_run, requires_instrument=True),
    Workload("chain", "chain", Group.OTHER, 100, agents.build_chain_run, requires_instrument=True),
    Workload("large-history", "2,000-message history, 200 kB results", Group.SCALING, 4, _build_history(2000, 200_000)),
    Workload("200-turns", "200 tool turns, 20 kB results", Group.SCALING, 1, _build_turns(200, 20_000), is_long=True),
    Workload("large-results", "20 tool turns, 20 kB results", Group.INPUTS, 2, _build_turns(20, 20_000)),
    Workload("1mb-result", "one tool call, 1 MB result", Group.INPUTS, 2, _build_turns(1, 1_000_000)),
]
WORKLOADS = {workload.key: workload for workload in _PLAIN_WORKLOADS}


def _add_feature(key, title, input_keys, turn_keywords=None, **fields):
    for input_key in input_keys:
        plain = WORKLOADS[input_key]
        feature = replace(plain, key=f"{key}:{input_key}", title=title, group=Group.FEATURES, input_key=input_key)
        build_run = partial(plain.build_run, **turn_keywords or {})
        WORKLOADS[feature.key] = replace(feature, build_run=build_run, **fields)


_SMALL_AND_LARGE = ("one-tool", "large-results")
_add_feature("full-limits", "`Limits.full()`", (*_SMALL_AND_LARGE, "1mb-result", "200-turns"), uses_full_limits=True)
_add_feature("output-file", "`output_file`", _SMALL_AND_LARGE, uses_output_file=True)
_add_feature(
    "redactor",
    "`PIIMiddleware` that redacts emails",
    _SMALL_AND_LARGE,
    {"text": texts.EMAILS, "other_middleware": [_build_pii_middleware("email")]},
)
_add_feature("logger", "pass-through `wrap_tool_call`", _SMALL_AND_LARGE, {"other_middleware": [log_tool_call]})

ADVERSARIAL_LENGTHS = (100_000, 1_000_000)
ADVERSARIAL_WORKLOADS = {
    f"{pattern}:{length}": Workload(
        f"{pattern}:{length}",
        pattern,
        Group.FEATURES,
        1,
        partial(agents.build_repeated_pattern_run, pattern=pattern, result_length=length),
        uses_full_limits=True,
    )
    for pattern in texts.ADVERSARIAL_PATTERNS
    for length in ADVERSARIAL_LENGTHS
}
