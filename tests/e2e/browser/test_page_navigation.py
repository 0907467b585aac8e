"""Links, collapsing, search, the keyboard and themes."""

import pytest
from playwright.sync_api import expect

from support import page_scenarios as scenarios
from support.browser import LAPTOP_VIEWPORT, PHONE_VIEWPORT, show_view


@pytest.mark.parametrize("viewport", [LAPTOP_VIEWPORT, PHONE_VIEWPORT], ids=["laptop", "phone"])
@pytest.mark.parametrize("view", ["conversation", "waterfall", "sequence"])
def test_finding_scrolls_to_its_span(open_page, view, viewport):
    page = open_page(scenarios.trace_many_tool_calls, f"#view={view}", viewport)
    page.locator(".finding.error").click()
    expect(page.locator("#details h2")).to_have_text("execute_tool broken")
    expect(page.locator("#details .block.error")).to_contain_text("RuntimeError: no luck")
    expect(page.locator(".selected")).to_be_in_viewport()


def test_copied_link_restores_view_and_span(open_page):
    page = open_page(scenarios.trace_demo, permissions=["clipboard-read"])
    show_view(page, "Waterfall").locator(".row", has_text="write_file").click()
    page.locator("#copy-link").click()
    link = page.evaluate("navigator.clipboard.readText()")
    page.goto("about:blank")
    page.goto(link)
    expect(page.locator("#waterfall .selected")).to_contain_text("write_file")
    expect(page.locator("#details h2")).to_have_text("execute_tool write_file")


def test_unknown_view_and_span_in_the_url_are_ignored(open_page):
    page = open_page(scenarios.trace_demo, '#view=details&span="]%')
    expect(page.locator("#conversation")).to_be_visible()
    expect(page.locator("#details h2")).to_have_text("invoke_agent trip-planner")


def test_selected_handoff_maps_to_its_sub_agent_in_the_conversation(open_page):
    page = open_page(scenarios.trace_demo)
    show_view(page, "Waterfall").locator(".row", has_text="→ city-guide").click()
    expect(show_view(page, "Conversation").locator(".selected b")).to_have_text("city-guide")


@pytest.mark.parametrize("name", ["Conversation", "Waterfall"])
def test_collapsed_sub_agent_expands_for_a_finding(open_page, name):
    page = open_page(scenarios.trace_demo)
    view = show_view(page, name)
    failed_call = view.locator(".item", has_text="hostel")
    view.locator(".item", has_text="hotel-scout").first.locator(".toggle").click()
    expect(failed_call).to_be_hidden()
    page.locator(".finding").click()
    expect(failed_call).to_be_in_viewport()


def test_keyboard_moves_selection_and_skips_collapsed_rows(open_page):
    page = open_page(scenarios.trace_demo)
    for key in ("2", "j", "ArrowDown"):
        page.keyboard.press(key)
    expect(page.locator(".selected")).to_contain_text("→ hotel-scout")
    for key in ("ArrowLeft", "j"):
        page.keyboard.press(key)
    expect(page.locator(".selected")).to_contain_text("→ city-guide")
    for key in ("k", "ArrowRight", "j"):
        page.keyboard.press(key)
    expect(page.locator("#details h2")).to_have_text("invoke_agent hotel-scout")
    page.keyboard.press("Escape")
    expect(page.locator("#details")).to_be_hidden()
    page.keyboard.press("?")
    expect(page.get_by_role("dialog")).to_be_visible()


def test_search_steps_through_matches_and_clears(open_page):
    page = open_page(scenarios.trace_demo)
    counter = page.locator(".search output")
    page.keyboard.press("/")
    page.keyboard.type(" le petit CANAL, ")
    expect(counter).to_have_text("2 matches")
    assert page.evaluate("CSS.highlights.get('search').size") >= 2
    for key, expected in (("Enter", "1 of 2"), ("Enter", "2 of 2"), ("Enter", "1 of 2"), ("Shift+Enter", "2 of 2")):
        page.keyboard.press(key)
        expect(counter).to_have_text(expected)
    expect(page.locator(".selected")).to_contain_text("Le Petit Canal, at 95")
    page.get_by_role("searchbox").fill(".*(")
    expect(counter).to_have_text("No matches")
    page.keyboard.press("Escape")
    expect(page.locator(".searching")).to_have_count(0)


def test_waterfall_search_matches_attribute_values(open_page):
    page = open_page(scenarios.trace_demo, "#view=waterfall")
    page.get_by_role("searchbox").fill("return_to_caller")
    expect(page.locator(".match b")).to_have_text(["task", "task"])


@pytest.mark.parametrize("system_theme", ["light", "dark"])
def test_theme_follows_the_system_until_toggled(open_page, system_theme):
    page = open_page(scenarios.trace_demo, color_scheme=system_theme)
    is_light = "getComputedStyle(document.body).backgroundColor === 'rgb(255, 255, 255)'"
    assert page.evaluate(is_light) == (system_theme == "light")
    page.locator("#toggle-theme").click()
    assert page.evaluate(is_light) == (system_theme == "dark")
