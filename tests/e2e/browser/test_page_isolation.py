"""Span text stays text, and a notebook and its frames cannot affect each other."""

from playwright.sync_api import expect

from lanetrace_otel._views.html import render_notebook_frame, render_page
from lanetrace_otel.testing import capture
from support import page_scenarios as scenarios
from support.agents import build_agent
from support.browser import VIEW_NAMES, show_view


def test_markup_in_spans_is_shown_as_text(open_page):
    page = open_page(scenarios.trace_markup_run)
    for name in VIEW_NAMES:
        view = show_view(page, name)
        expect(view).to_contain_text("</script></title></template>")
        for item in view.locator(".item").all():
            item.dispatch_event("click")
            assert page.locator("img").count() == 0
    expect(page.locator("h1")).to_contain_text(scenarios.MARKUP_TEXT)
    expect(page.locator(".message.question").first).to_have_text(scenarios.MARKUP_TEXT)
    assert page.evaluate("[window.injected, document.scripts.length]") == [None, 2]


def test_policy_blocks_markup_that_bypasses_escaping(open_html, get_trace, browser_errors, http_receiver):
    markup = f'<script>window.injected = 1</script><img src="{http_receiver.url}/image" onerror="window.injected = 2">'
    page = open_html(render_page(get_trace(scenarios.trace_demo)).replace("<main>", f"{markup}<main>"))
    assert page.evaluate("window.injected") is None
    violations = [error for error in browser_errors if "Content Security Policy" in error]
    assert any("script-src" in violation for violation in violations)
    assert any("img-src" in violation for violation in violations)
    browser_errors.clear()


def test_notebook_frames_are_isolated(open_html, get_trace):
    with capture() as captured:
        build_agent().invoke({"messages": "Weather?"})
    frames = [render_notebook_frame(get_trace(scenarios.trace_markup_run)), captured._repr_html_()]
    notebook_style = "<style>h1, .tab { color: rgb(255, 0, 0) !important; }</style>"
    page = open_html(f'<!doctype html><meta charset="utf-8">{notebook_style}<p class="badge">Cell</p>{"".join(frames)}')
    first_frame, second_frame = page.main_frame.child_frames

    show_view(first_frame, "Waterfall")
    first_frame.locator("#toggle-theme").click()
    first_frame.locator(".finding").first.click()
    expect(first_frame.locator("#details .block.error")).to_be_visible()
    expect(first_frame.locator("#copy-link")).to_be_hidden()
    assert first_frame.url == "about:srcdoc"

    expect(second_frame.locator("#conversation")).to_contain_text("Sunny in Oslo")
    expect(second_frame.locator("#conversation")).to_be_visible()
    expect(second_frame.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    expect(second_frame.locator("h1")).not_to_have_css("color", "rgb(255, 0, 0)")
    expect(page.locator(".badge")).to_have_css("font-size", "16px")
    read_notebook = "() => { try { return parent.document.title } catch (error) { return error.name } }"
    assert second_frame.evaluate(read_notebook) == "SecurityError"
    assert page.locator("img").count() == 0
    assert "#" not in page.url
