"""The pytest plugin. pytest loads it in every session, so only the fixture imports the rest of the library."""

import hashlib
import re
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from lanetrace_otel.testing import Captured

_CAPTURED_KEY: pytest.StashKey[Captured] = pytest.StashKey()
_MAX_FILE_STEM_LENGTH = 120


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("lanetrace").addoption(
        "--lanetrace-html",
        metavar="DIRECTORY",
        type=Path,
        help="write an HTML page to DIRECTORY for each failed test that uses the lanetrace_capture fixture",
    )


@pytest.fixture
def lanetrace_capture(request: pytest.FixtureRequest) -> Iterator[Captured]:
    """Capture the test's agent runs in memory. If the test fails, its report shows them."""
    from lanetrace_otel.testing import capture

    with capture() as captured:
        request.node.stash[_CAPTURED_KEY] = captured
        yield captured


@pytest.hookimpl(wrapper=True, tryfirst=True)  # outermost, to see the outcome after xfail has changed it
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if (captured := item.stash.get(_CAPTURED_KEY, None)) is not None:
        if report.failed:
            report.sections.append(("Captured agent runs", _describe_runs(captured, item)))
        if report.when == "teardown":
            del item.stash[_CAPTURED_KEY]  # pytest keeps every item until the session ends
    return report


def _describe_runs(captured: Captured, item: pytest.Item) -> str:
    """Return the text view and, if `--lanetrace-html` is set, write the page and name its path."""
    paragraphs = []
    try:
        paragraphs.append(str(captured).rstrip())
        if (output_directory := item.config.getoption("lanetrace_html")) is not None:
            path = item.config.invocation_params.dir / output_directory.expanduser() / _build_file_name(item.nodeid)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(captured.render_html(), encoding="utf-8")
            paragraphs.append(f"HTML page: {path}")
    except Exception as error:  # an exception in this hook would abort the session
        paragraphs.append(f"Cannot write the captured runs: {type(error).__name__}: {error}")
    return "\n\n".join(paragraphs)


def _build_file_name(node_id: str) -> str:
    """The hash separates node ids that differ only in letter case, in punctuation or past the length limit."""
    stem = re.sub(r"[^A-Za-z0-9_]+", "-", node_id.rpartition("::")[2])[:_MAX_FILE_STEM_LENGTH].strip("-")
    return f"{stem}-{hashlib.sha256(node_id.encode(errors='replace')).hexdigest()[:8]}.html"
