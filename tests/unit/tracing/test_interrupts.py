"""`PauseStore` and `ResumedTask`."""

import pytest
from langchain_core.messages import ToolMessage
from opentelemetry.trace import INVALID_SPAN_CONTEXT

from lanetrace_otel._tracing.interrupts import PauseStore, ResumedTask, StoredPause


def build_pause(*gated_call_ids):
    return StoredPause(INVALID_SPAN_CONTEXT, destination=None, stop_time=1, gated_call_ids=gated_call_ids)


def build_task(*decisions, call_ids=("1",), pause=None, scope=None):
    value = {"decisions": [{"type": decision} for decision in decisions]}
    return ResumedTask(value, value, call_ids, pause, scope)


def test_pause_is_popped_once():
    store = PauseStore()
    pause = build_pause()
    store.add_pause("task", pause)
    assert "task" in store
    assert store.pop_pause("task") is pause
    assert "task" not in store
    assert store.pop_pause("task") is None


def test_oldest_pause_is_evicted_at_max_size():
    store = PauseStore(max_size=2)
    for key in range(3):
        store.add_pause(key, build_pause())
    assert [key in store for key in range(3)] == [False, True, True]


def test_pause_with_same_key_is_replaced_without_eviction():
    store = PauseStore(max_size=2)
    for key, call_id in (("first", "1"), ("second", "2"), ("second", "3")):
        store.add_pause(key, build_pause(call_id))
    assert [store.pop_pause(key).gated_call_ids for key in ("first", "second")] == [("1",), ("3",)]


def test_decisions_are_matched_to_gated_calls_once():
    task = build_task("approve", "reject", call_ids=["1", "2", "3"], pause=build_pause("1", "3"))
    assert task.match_decisions(None) == {"1": "approve", "3": "reject"}
    assert task.match_decisions(None) == {}


def test_decisions_are_inferred_from_node_output_without_stored_pause():
    task = build_task("approve", "reject", call_ids=["1", "2", "3"])
    output = {"messages": [ToolMessage("Rejected", tool_call_id="2", status="error")]}
    assert task.match_decisions(output) == {"1": "approve", "2": "reject"}


def test_ambiguous_approval_is_not_matched():
    task = build_task("approve", call_ids=["1", "2"])
    assert (task.decisions, task.match_decisions(None)) == (["approve"], {})


@pytest.mark.parametrize("value", [None, "approve", {"type": "unknown"}, {"decisions": ["approve"]}])
def test_other_resume_values_have_no_decisions(value):
    task = ResumedTask(value, value, ["1"], None, None)
    assert (task.decisions, task.match_decisions(None)) == ([], {})


def test_discarded_decisions_are_listed_but_not_matched():
    task = build_task("approve")
    task.discard_decisions()
    assert (task.decisions, task.match_decisions(None)) == (["approve"], {})


def test_origins_are_scopes_of_innermost_tasks():
    outer_task = build_task(scope="outer")
    assert outer_task.get_origins() == ["outer"]
    middle_task = build_task(scope="middle")
    middle_task.add_inner_task(build_task(scope="inner"))
    outer_task.add_inner_task(middle_task)
    outer_task.add_inner_task(build_task(scope=None))
    assert outer_task.get_origins() == ["inner", None]


def test_replaced_pause_is_evicted_last():
    store = PauseStore(max_size=2)
    for key in "abac":
        store.add_pause(key, build_pause())
    assert [key in store for key in "abc"] == [True, False, True]
