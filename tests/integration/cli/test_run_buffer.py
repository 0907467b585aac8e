"""How tail groups arriving spans into runs."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._cli.run_buffer import RunBuffer
from lanetrace_otel._cli.unfinished_run import UnfinishedRun
from lanetrace_otel._views.waterfall import render_waterfall
from support.agents import get_single
from support.trace_data import build_root, build_span, build_tool_call

ATTRIBUTE_CONSTANTS = [key for key, value in vars(names).items() if key.isupper() and isinstance(value, str)]
VALUES = st.one_of(st.text(), st.floats(), st.integers(-(2**63), 2**63), st.lists(st.none()), st.binary())
EVENTS = st.sampled_from(["run", "llm_call", "tool_call", "handoff", "progress", "score", "step"])


def build_progress(root, seconds, **attributes):
    return build_span("progress", root, seconds, 0, EVENT="progress", PROGRESS_ELAPSED_MS=seconds * 1000, **attributes)


def test_two_runs_in_one_trace_are_complete_in_any_order_of_arrival():
    request = build_span("GET /")
    roots = [build_root(name, parent=request) for name in "ab"]
    run_spans = [*roots, *map(build_tool_call, roots)]
    for spans in itertools.permutations([*run_spans, request]):
        buffer = RunBuffer()
        released = [root for span in spans * 2 for root in buffer.add_spans([span], 0, 0)]  # each batch arrives twice
        released_ids = sorted(span.span_id for root in released for span in root.iter_subtree())
        assert released_ids == [span.span_id for span in run_spans]
        assert buffer.unfinished_runs == []


def test_progress_after_the_root_span_is_ignored():
    buffer = RunBuffer()
    root = build_root()
    assert list(buffer.add_spans([root], 0, 0)) == [root]
    assert (list(buffer.add_spans([build_progress(root, 30)], 0, 0)), buffer.unfinished_runs) == ([], [])


def test_oldest_unfinished_run_is_dropped_at_the_size_limit(capsys):
    buffer = RunBuffer(max_bytes=2500)
    spans = [build_tool_call(build_root()) for _ in range(3)]
    assert list(buffer.add_spans(spans, 0, 0)) == []
    assert capsys.readouterr().err == f"Too many unfinished runs; dropped trace {spans[0].trace_id}.\n"
    assert [run.trace_id for run in buffer.unfinished_runs] == [span.trace_id for span in spans[1:]]


def test_span_that_is_its_own_parent_is_printed_once():
    root = build_root()
    root.parent_id = root.span_id
    assert len(render_waterfall(get_single(RunBuffer().add_spans([root], 0, 0)), None)) == 2


def test_run_is_silent_only_when_a_progress_span_is_overdue():
    root = build_root()
    run = UnfinishedRun(root.trace_id)
    run.add_span(build_tool_call(root), now=0)
    assert (run.is_silent(31), run.is_silent(40)) == (False, True)
    for seconds in (30, 90, 210, 450, 750, 1050):
        assert not run.is_silent(seconds + 1)
        progress = build_progress(
            root, seconds, PROGRESS_CALL="execute_tool db", PROGRESS_CALL_MS=(seconds - 10) * 1000
        )
        run.add_span(progress, now=seconds)
    assert run.describe_state(1060)[:2] == ["running for 17 min 40 s", "waiting on execute_tool db for 17 min 30 s"]
    assert run.describe_state(1360)[0] == "silent for 5 min 10 s, after running for 17 min 30 s"
    run.add_span(build_tool_call(root, 1400, "db"), now=1400)
    assert run.describe_state(1402)[:2] == ["running for 23 min 22 s", "last span 2 s ago"]
    run.add_span(build_progress(root, 1410, PROGRESS_CALL="step between nodes"), now=1410)  # too short to get a span
    run.add_span(build_tool_call(root, 1411), now=1411)
    assert run.describe_state(1411)[1] == "last span 0 s ago"


@pytest.mark.extended
@given(st.lists(st.tuples(EVENTS, VALUES), min_size=1, max_size=4))
def test_state_is_printable_for_any_attribute_values(span_specs):
    root = build_root()
    run = UnfinishedRun(root.trace_id)
    for event, value in span_specs:
        run.add_span(
            build_span(str(value), root, **dict.fromkeys(ATTRIBUTE_CONSTANTS, value) | {"EVENT": event}), now=0
        )
    lines = run.describe_state(1)
    lines += [line.plain for each in run.assemble(1) for line in render_waterfall(each.root, 80)]
    assert "".join(lines).replace("\u200c", "").replace("\u200d", "").isprintable()
