import functools

import pytest

from lanetrace_otel._views.html import render_page
from support.browser import LAPTOP_VIEWPORT, launch_chromium


@pytest.fixture(scope="session")
def browser():
    with launch_chromium() as chromium:
        yield chromium


@pytest.fixture
def browser_errors():
    """Console errors, uncaught exceptions and requests. The test fails unless it removes those that it expects."""
    errors = []
    yield errors
    assert errors == []


@pytest.fixture
def open_html(browser, browser_errors, tmp_path):
    """Returns a function that saves a document and opens it in a new tab."""
    pages = []

    def open_document(html, fragment="", viewport=LAPTOP_VIEWPORT, **context_options):
        path = tmp_path / f"page-{len(pages)}.html"
        path.write_text(html, encoding="utf-8")
        page = browser.new_page(viewport=viewport, **context_options)
        pages.append(page)

        def record_console_message(message):
            if message.type in ("error", "warning"):
                browser_errors.append(message.text)

        def record_request(request):
            if request.url != path.as_uri():
                browser_errors.append(f"request to {request.url}")

        page.on("console", record_console_message)
        page.on("request", record_request)
        page.on("pageerror", lambda error: browser_errors.append(str(error)))
        page.goto(path.as_uri() + fragment)
        return page

    yield open_document
    for page in pages:
        page.close()


@pytest.fixture(scope="session")
def get_trace():
    """Returns a function that runs each scenario of `support.page_scenarios` at most once."""
    return functools.cache(lambda scenario: scenario())


@pytest.fixture
def open_page(open_html, get_trace):
    return lambda scenario, *arguments, **options: open_html(render_page(get_trace(scenario)), *arguments, **options)
