"""Measures the HTML page of a large run: python benchmark/html_page.py [--spans 5000]

The run is a real agent's, with sub-agents of 100 spans each and results that do not repeat. The exit status is 1 if the
page takes `MAX_OPEN_SECONDS` or more to open.
"""

import argparse
import itertools
import runpy
import statistics
import sys
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics

from langchain.agents import create_agent
from langchain_core.tools import tool

from lanetrace_otel import LaneTraceMiddleware
from lanetrace_otel.testing import ScriptedModel, call, capture

launch_chromium = runpy.run_path(str(Path(__file__).parents[1] / "tests/support/browser.py"))["launch_chromium"]

MAX_OPEN_SECONDS = 2
SPANS_PER_SUB_AGENT = 100
SAMPLE_COUNT = 5
PROSE = " ".join(" ".join(topics.values()).split())  # Python's manual
OFFSETS = (index * 7919 % (len(PROSE) - 2000) for index in itertools.count())

# Runs `action`, waits until its result has been painted, and returns the elapsed seconds.
TIME_ACTION = """async () => {
    const start = performance.now();
    %s;
    await new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)));
    return (performance.now() - start) / 1000;
}"""
ACTIONS = {
    "show the waterfall": "document.querySelector('[aria-controls=waterfall]').click()",
    "select a span": "[...document.querySelectorAll('#waterfall .item')].at(-2).click()",
    "search": """const field = document.querySelector('.search input');
        field.value = 'exception';
        field.dispatchEvent(new Event('input'))""",
    "show the sequence diagram": "document.querySelector('[aria-controls=sequence]').click()",
}


def take_excerpt(length):
    offset = next(OFFSETS)
    return PROSE[offset : offset + length]


def capture_large_run(span_count):
    @tool
    def search_manual(query: str) -> str:
        """Search the manual."""
        return take_excerpt(2000)

    def build_model(tool_name, round_count):
        tool_rounds = [lambda messages: call(tool_name, query=take_excerpt(60))] * round_count
        return ScriptedModel(*tool_rounds, lambda messages: take_excerpt(400), model="gpt-4o", provider="openai")

    researcher_model = build_model("search_manual", SPANS_PER_SUB_AGENT // 2 - 2)
    researcher = create_agent(researcher_model, [search_manual], name="researcher", system_prompt=take_excerpt(400))

    @tool
    def delegate(query: str) -> str:
        """Ask the researcher."""
        return researcher.invoke({"messages": query})["messages"][-1].text

    planner_model = build_model("delegate", span_count // SPANS_PER_SUB_AGENT)
    planner = create_agent(planner_model, [delegate], name="planner", middleware=[LaneTraceMiddleware()])
    with capture() as captured:
        planner.invoke({"messages": take_excerpt(200)})
    return captured


def measure_page(browser, path):
    """Return the seconds to open the page in a new tab, and then the seconds for each of `ACTIONS`."""
    page = browser.new_page(viewport={"width": 1366, "height": 820})
    devtools = page.context.new_cdp_session(page)
    devtools.send("Performance.enable", {"timeDomain": "threadTicks"})
    start = time.perf_counter()
    page.goto(path.as_uri())
    page.evaluate(TIME_ACTION % "")
    seconds = {"open": time.perf_counter() - start}
    metrics = {metric["name"]: metric["value"] for metric in devtools.send("Performance.getMetrics")["metrics"]}
    seconds["open, main thread's CPU"] = metrics["TaskDuration"]
    if not page.locator("#details").is_visible():
        raise RuntimeError("the page's script did not run")
    seconds |= {name: page.evaluate(TIME_ACTION % action) for name, action in ACTIONS.items()}
    page.close()
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spans", type=int, default=5000, help="the approximate number of spans")
    captured = capture_large_run(parser.parse_args().spans)
    start = time.process_time()
    html = captured.render_html().encode()
    render_seconds = time.process_time() - start
    print(f"{len(captured.spans):,} spans, {len(html) / 1e6:.1f} MB, rendered in {render_seconds:.2f} s of CPU")
    with tempfile.TemporaryDirectory() as output_directory, launch_chromium() as browser:
        path = Path(output_directory, "page.html")
        path.write_bytes(html)
        samples = [measure_page(browser, path) for _ in range(SAMPLE_COUNT)]
        print(f"Chromium {browser.version}, median of {SAMPLE_COUNT}:")
    medians = {name: statistics.median(sample[name] for sample in samples) for name in samples[0]}
    for name, seconds in medians.items():
        print(f"  {name:<28}{seconds:.2f} s")
    return 0 if medians["open"] < MAX_OPEN_SECONDS else 1


if __name__ == "__main__":
    sys.exit(main())
