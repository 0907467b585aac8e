"""What each view of the HTML page shows."""

import pytest
from playwright.sync_api import expect

from lanetrace_otel._views.html import render_page
from support import page_scenarios as scenarios
from support.browser import LAPTOP_VIEWPORT, PHONE_VIEWPORT, VIEW_NAMES, show_view


@pytest.mark.parametrize("viewport", [LAPTOP_VIEWPORT, PHONE_VIEWPORT], ids=["laptop", "phone"])
@pytest.mark.parametrize(
    "scenario",
    [
        scenarios.trace_demo,
        scenarios.trace_long_thread,
        scenarios.trace_unfinished_run,
        scenarios.trace_without_content,
        scenarios.trace_right_to_left_run,
        scenarios.trace_markup_run,
    ],
)
def test_every_view_opens_details_without_horizontal_overflow(open_page, scenario, viewport):
    page = open_page(scenario, viewport=viewport)
    for name in VIEW_NAMES:
        view = show_view(page, name)
        expect(page.get_by_role("tabpanel")).to_have_id(name.lower())
        assert page.evaluate("document.documentElement.scrollWidth") == viewport["width"]
        if name == "Usage":
            expect(view.locator("table")).to_have_count(2)
        else:
            view.locator(".item").nth(1).click(position={"x": 90, "y": 10})
            expect(page.locator("#details h2")).to_be_in_viewport()
            page.locator("#close-details").click()
            expect(page.locator("#details")).to_be_hidden()


def test_header_has_end_reason_and_totals(open_page, get_trace):
    totals = get_trace(scenarios.trace_demo).totals
    page = open_page(scenarios.trace_demo)
    expect(page.locator(".title")).to_have_text("Paris trip answered")
    assert page.locator(".totals dd").all_inner_texts()[1:] == [
        f"{totals.input_tokens:,} in 149 out",
        f"${totals.cost_usd:.4f}",
        *("8", "7", "1"),
    ]


def test_thread_joins_pause_and_resume_in_one_turn(open_page):
    turns = open_page(scenarios.trace_support_thread).locator(".turn")
    expect(turns).to_have_count(3)
    expect(turns.nth(1).locator(".entry")).to_contain_text(
        ["Refund it.", "Paused", "Resumed", "Refunded 59.0 for order 1042", "I have refunded $59."]
    )
    expect(turns.nth(2).locator(".nested .exchange")).to_contain_text("ledger-db refused the connection")


def test_waterfall_bars_are_proportional_to_span_times(open_page, get_trace):
    trace = get_trace(scenarios.trace_demo)
    (root,) = trace.roots
    tracks = show_view(open_page(scenarios.trace_demo), "Waterfall").locator(".track")
    bars = tracks.evaluate_all("""tracks => tracks.map((track) => {
        const bar = getComputedStyle(track, "::before");
        return [parseFloat(bar.left) / track.clientWidth, parseFloat(bar.width) / track.clientWidth];
    })""")
    assert bars == [
        pytest.approx([(span.start - root.start) / root.duration, span.duration / root.duration], abs=0.015)
        for span in trace.spans
    ]


def test_sequence_arrows_connect_their_lanes(open_page):
    view = show_view(open_page(scenarios.trace_support_thread), "Sequence")
    arrows = view.evaluate("""(view) => {
        const findLane = (x) => [...view.querySelectorAll(".lane")].find((lane) => {
            const box = lane.getBoundingClientRect();
            return Math.abs(box.left + box.width / 2 - x) < 2;
        }).textContent;
        return [...view.querySelectorAll(".arrow")].map((arrow) => {
            const left = arrow.getBoundingClientRect().left + parseFloat(getComputedStyle(arrow, "::before").left);
            const ends = [left, left + parseFloat(getComputedStyle(arrow, "::before").width)].map(findLane);
            if (arrow.matches(".leftward")) ends.reverse();
            return `${ends[0]} ${arrow.querySelector("code").textContent} ${ends[1]}`;
        });
    }""")
    assert arrows[:8] == [
        "User question support",
        "support llm_call scripted",
        "scripted llm_result support",
        "support tool_call find_order",
        "find_order tool_result support",
        "support llm_call scripted",
        "scripted llm_result support",
        "support final_answer User",
    ]
    assert {"support stopped User", "support handoff billing", "query_ledger error billing"} <= set(arrows)


def test_usage_splits_model_calls_by_agent_and_by_model(open_page):
    rows = show_view(open_page(scenarios.trace_demo), "Usage").locator("tbody tr")
    cells = [row.locator("td").all_text_contents() for row in rows.all()]
    assert [(name, call_count, output_tokens) for name, _, call_count, _, output_tokens, _ in cells] == [
        ("trip-planner", "3", "64"),
        ("hotel-scout", "3", "49"),
        ("city-guide", "2", "36"),
        ("scripted", "8", "149"),
    ]


@pytest.mark.parametrize(
    ("result", "expected_lines"),
    [
        (
            r'{"id":12345678901234567890,"a":1.10,"a":[],"b":["\u00e9\"\n",null]}',
            ["{", '"id": 12345678901234567890,', '"a": 1.10,', '"a": [],', '"b": [', r'"é\"\n",', "null", "]", "}"],
        ),
        ('[{"text": "two,  words…', ["[", "{", '"text": "two,  words…']),
        ("[1] is a footnote, not JSON", ["[1] is a footnote, not JSON"]),
    ],
    ids=["complete", "truncated", "text"],
)
def test_details_format_json_without_changing_values(open_html, result, expected_lines):
    page = open_html(render_page(scenarios.trace_tool_result(result)))
    page.locator(".entry", has_text="Result").click()
    block = page.locator(".section", has=page.get_by_text("Result", exact=True)).locator(".block")
    assert block.locator("pre").inner_text().splitlines() == expected_lines
    expect(block.get_by_text("truncated")).to_be_visible(visible=result.endswith("…"))


def test_unfinished_run_names_the_open_call(open_page):
    page = open_page(scenarios.trace_unfinished_run)
    expect(page.locator(".title .badge")).to_have_text("unfinished")
    expect(page.locator(".entry").last).to_contain_text("waiting on execute_tool query_database")
    expect(show_view(page, "Sequence").locator(".arrow code").last).to_have_text("llm_result")


def test_run_without_content_explains_missing_messages(open_page):
    expect(open_page(scenarios.trace_without_content).locator(".notice")).to_contain_text("No messages were recorded")


def test_trace_without_spans_has_an_empty_state_in_every_view(open_page):
    page = open_page(scenarios.trace_without_spans)
    for name in VIEW_NAMES:
        expect(show_view(page, name)).to_contain_text("No spans")
        page.keyboard.press("j")


def test_right_to_left_message_is_right_aligned(open_page):
    question = open_page(scenarios.trace_right_to_left_run).locator(".message.question")
    left_margin, right_margin = question.evaluate("""(message) => {
        const range = new Range();
        range.selectNodeContents(message);
        const [text, box] = [range.getBoundingClientRect(), message.getBoundingClientRect()];
        return [text.left - box.left, box.right - text.right];
    }""")
    assert right_margin < 20 < left_margin


def test_conversation_is_readable_without_javascript(open_page):
    page = open_page(scenarios.trace_demo, java_script_enabled=False)
    assert page.locator(".message.question").first.is_visible()
