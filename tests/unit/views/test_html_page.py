"""The HTML page of unusual and malformed spans. tests/e2e/browser tests the page of real runs."""

import json
import re
from html.parser import HTMLParser

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._views.html import render_page
from lanetrace_otel._views.model.span import Span, SpanKind
from lanetrace_otel._views.trace import Trace
from support.agents import run_python

MARKUP = """</script>"'><marker onmarker=1>"""
ATTRIBUTE_NAMES = sorted(value for value in vars(names).values() if re.fullmatch(r"\w+(\.\w+)+", str(value)))
SECOND = 10**9


class ElementCollector(HTMLParser):
    """Collects tag and attribute names, also inside the deferred views."""

    def __init__(self, html):
        super().__init__()
        self.names = set()
        self.feed(html.replace('<script type="text/html">', ""))

    def handle_starttag(self, tag, attributes):
        self.names |= {tag, *dict(attributes)}


def build_span(index, parent_index=None, attributes=None, **fields):
    defaults = {"name": f"span {index}", "start": index * SECOND, "end": (index + 1) * SECOND, "error": None}
    defaults |= {"trace_id": "a" * 32, "span_id": f"{index:016x}", "events": [], "links": [], "resource": {}}
    parent_id = "" if parent_index is None else f"{parent_index:016x}"
    return Span(parent_id=parent_id, attributes=attributes or {}, **defaults | fields)


def render_spans(*spans):
    return render_page(Trace.from_spans(spans))


def parse_span_data(page):
    return json.loads(re.search('<script id="span-data" type="application/json">(.*?)</script>', page)[1])


@pytest.mark.parametrize("kind", SpanKind)
def test_markup_in_every_field_is_escaped(kind):
    attributes = dict.fromkeys([*ATTRIBUTE_NAMES, MARKUP], MARKUP) | {names.EVENT: kind.value}
    fields = {"name": MARKUP, "error": MARKUP, "trace_id": MARKUP, "events": [attributes], "links": [MARKUP]}
    root = build_span(1, None, attributes | {names.EVENT: "run"}, **fields)
    del attributes[names.RUN_NAME]
    page = render_spans(root, build_span(2, 1, attributes, span_id=MARKUP, **fields))
    assert MARKUP in parse_span_data(page)["strings"]
    assert {"data-span", "table" if kind is SpanKind.MODEL_CALL else "h1"} <= ElementCollector(page).names
    assert not {"marker", "onmarker"} & ElementCollector(page).names


@pytest.mark.extended
@settings(max_examples=20)
@given(
    kind=st.sampled_from(SpanKind),
    attributes=st.dictionaries(
        st.sampled_from(ATTRIBUTE_NAMES),
        st.one_of(st.none(), st.integers(), st.floats(), st.text(), st.binary(), st.lists(st.integers() | st.text())),
        min_size=10,
    ),
)
@example(kind=SpanKind.TOOL_CALL, attributes={names.TOOL_RESULT: "unpaired \ud83d"})
def test_attributes_of_any_type_give_a_utf8_page(kind, attributes):
    root = build_span(1, None, {names.EVENT: "run", names.RUN_NAME: "run"})
    page = render_spans(root, build_span(2, 1, attributes | {names.EVENT: kind.value}))
    assert len(parse_span_data(page.encode().decode())["spans"]) == 2


def test_deeply_nested_spans_all_have_a_waterfall_row():
    kinds = ("run", "handoff")
    spans = [build_span(index, index - 1, {names.EVENT: kinds[index % 2]}) for index in range(1, 1100)]
    page = render_spans(build_span(0, None, {names.EVENT: "run", names.RUN_NAME: "deep"}), *spans)
    assert page.count('class="row item') == 1100


def test_late_score_does_not_extend_the_time_axis():
    root = build_span(0, None, {names.EVENT: "run", names.RUN_NAME: "run"})
    page = render_spans(root, build_span(86_400, 0, {names.EVENT: "score"}))
    assert re.findall(r"--start:([\d.]+);--length:([\d.]+)", page) == [("0", "100"), ("100", "0")]


def test_trace_without_calls_has_empty_states():
    page = render_spans(build_span(0, name="GET /health"))
    assert re.findall("<h2>(No .*)</h2>", page) == ["No calls", "No model calls"]


def test_partial_cost_is_marked():
    costs = [{names.COST: 0.5}, {}]
    model_calls = [build_span(index, 0, {names.EVENT: "llm_call", **cost}) for index, cost in enumerate(costs, start=1)]
    page = render_spans(build_span(0, None, {names.EVENT: "run", names.RUN_NAME: "run"}), *model_calls)
    assert '$0.5000 <small title="1 model call without a cost">or more' in page


@pytest.mark.extended
def test_rendering_does_not_import_langchain():
    code = """
        import sys
        from lanetrace_otel._views.html import render_notebook_frame
        from lanetrace_otel._views.trace import Trace

        print(render_notebook_frame(Trace([]))[:7], [name for name in sys.modules if name.startswith("lang")])
    """
    assert run_python(code).stdout == "<iframe []\n"


def test_repeated_text_is_stored_once():
    prompt = {names.SYSTEM_INSTRUCTIONS: json.dumps([{"type": "text", "content": "Be brief."}])}
    model_calls = [build_span(index, 0, {names.EVENT: "llm_call", **prompt}) for index in range(1, 20)]
    page = render_spans(build_span(0, None, {names.EVENT: "run", names.RUN_NAME: "run"}), *model_calls)
    assert json.dumps(parse_span_data(page)).count("Be brief.") == 1
