"""The docs agree with the code."""

import inspect
import json
import re

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

import lanetrace_otel
from lanetrace_otel import LaneTraceMiddleware, Limits, _attribute_names, query, testing
from lanetrace_otel.testing import capture
from support import scenarios
from support.agents import ROOT, get_single, run_python

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE = (ROOT / "docs/spans.md").read_text()

# A page's examples run in order, in a fork of their own, with the names that the pages assume.
RUN_EXAMPLES = '''
    import json, multiprocessing, queue, re, sys, types
    from deepagents import create_deep_agent
    from langchain.agents import create_agent
    import lanetrace_otel
    from lanetrace_otel.testing import ScriptedModel, call

    def web_search(query: str) -> str:
        """Search the web."""
        return "330 m"

    def run_page(page, blocks):
        model, tracing = ScriptedModel(call("web_search", query="tower"), "330 m"), lanetrace_otel.LaneTraceMiddleware
        agent = create_agent(model, [web_search], middleware=[tracing()])
        namespace = dict(model=model, web_search=web_search, agent=agent)
        namespace |= dict(LaneTraceMiddleware=tracing, create_deep_agent=create_deep_agent, re=re, queue=queue.Queue())
        namespace |= dict(tenant=types.SimpleNamespace(otlp_url=sys.argv[2], key="test"))
        for block in blocks:
            exec(compile(block, page, "exec"), namespace)
        assert lanetrace_otel.flush(60)

    for example in json.loads(sys.argv[1]).items():
        child = multiprocessing.get_context("fork").Process(target=run_page, args=example)
        child.start()
        child.join()
        assert child.exitcode == 0
'''


def get_section(title):
    return REFERENCE.partition(f"\n## {title}\n")[2].partition("\n## ")[0]


def get_rows(text):
    """The cells of each table row that starts with a name, without the tables' headers."""
    return [line.strip("| ").split(" | ") for line in text.splitlines() if line.startswith("| `")]


def get_code_names(text):
    return set(re.findall(r"`([^`\n]+)`", text))


def get_attribute_keys(spans):
    """Includes the keys of their events."""
    keys = {key for span in spans for attributes in (span.attributes, *span.events) for key in attributes}
    return {re.sub(r"(?<=^lanetrace\.metadata\.).*", "<key>", key) for key in keys}


def record_scenarios(directory, **options):
    with capture() as traced:
        scenarios.run_scenarios(traced, directory, **options)
    return [span for span in traced.spans if span.event]


@pytest.mark.extended
def test_every_python_example_runs(http_receiver):
    examples = {}
    for path in PAGES:
        text = re.sub(r"http://(localhost|127\.0\.0\.1):\d+", http_receiver.url, path.read_text())
        if blocks := re.findall(r"```python\n(.*?)```", text, re.DOTALL):
            examples[path.name] = blocks
    environment = {"OTEL_EXPORTER_OTLP_ENDPOINT": http_receiver.url, "PYTHONWARNINGS": "ignore"}
    assert run_python(RUN_EXAMPLES, json.dumps(examples), http_receiver.url, env=environment).stderr == ""
    spans = http_receiver.spans
    assert {"research run", "ticket reply"} <= {span.attributes.get("lanetrace.run.name") for span in spans}
    assert {"evaluate helpful", "evaluate tone", "invoke_workflow RunnableSequence"} <= {span.name for span in spans}
    parent_spans = [span for root in http_receiver.roots for span, _ in root.walk() if span.children]
    assert (
        get_single([s for s in parent_spans if s.children[0].name == "query orders"]).name == "execute_tool find_order"
    )


def test_every_option_and_limit_is_documented():
    page = (ROOT / "docs/options.md").read_text()
    options = {name for row in get_rows(page.partition("\n## ")[0]) for name in get_code_names(row[0])}
    assert options == set(inspect.signature(LaneTraceMiddleware).parameters)
    assert [name for name, limit in vars(Limits()).items() if f"| `{name}` | {limit} |" not in page] == []


@pytest.mark.slow_steps
@pytest.mark.filterwarnings("ignore")
def test_reference_matches_exported_spans_attributes_and_metrics(tmp_path):
    reader = InMemoryMetricReader()
    spans = record_scenarios(tmp_path, meter_provider=MeterProvider([reader]))

    kinds = {
        (row[0].strip("`").split()[0], row[1].strip("`")) for row in get_rows(get_section("Spans")) if len(row) == 4
    }
    assert {(span.name.split()[0], span.event) for span in spans} == kinds

    listed = " ".join(row[0] for row in get_rows(get_section("Attributes")))
    assert get_attribute_keys(spans) - get_code_names(listed) == set()
    assert get_code_names(listed) - get_attribute_keys(spans) == set()
    content = set(re.findall(r"`([^`]+)` †", listed))
    assert get_attribute_keys(spans) - get_attribute_keys(record_scenarios(tmp_path, capture_content=False)) == content

    model_labels = get_code_names(get_section("Metrics").partition("The model labels are")[2].partition("\n\n")[0])
    labels = {
        name: get_code_names(row[2]) | (model_labels if "model labels" in row[2] else set())
        for row in get_rows(get_section("Metrics"))
        for name in get_code_names(row[0])
    }
    metrics = get_single(get_single(reader.get_metrics_data().resource_metrics).scope_metrics).metrics
    assert {m.name: {key for point in m.data.data_points for key in point.attributes} for m in metrics} == labels


def test_reference_has_every_attribute_name_in_source():
    """So a new attribute needs a row, and then a scenario that gives it."""
    in_source = {
        value
        for name, value in vars(_attribute_names).items()
        if name.isupper() and re.fullmatch(r"\w+(\.\w+)+", str(value))
    }
    assert in_source < get_code_names(REFERENCE)


def test_other_pages_use_only_documented_attribute_names():
    for path in PAGES:
        used = re.findall(r"`((?:gen_ai|lanetrace)\.[\w.]*\w)[`=]", path.read_text())
        unknown = {name for name in used if not name.startswith(_attribute_names.METADATA_PREFIX)} - get_code_names(
            REFERENCE
        )
        assert unknown == set(), path.name


def test_links_and_anchors_resolve():
    for path in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text()):
            target = path.parent / file if file else path
            assert target.exists(), (path.name, file)
            if anchor:
                prose = re.sub(r"```.*?```", "", target.read_text(), flags=re.DOTALL)
                headings = re.findall(r"^#+ (.*)", prose.lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]  # as GitHub does
                assert anchor in anchors, (path.name, file, anchor)


def test_architecture_page_names_existing_files_and_methods():
    source = ROOT / "src/lanetrace_otel"
    page = (ROOT / "docs/architecture.md").read_text()
    assert [path for path in re.findall(r"`([\w/]+(?:\.py|/))`", page) if not (source / path).exists()] == []
    code = {path: path.read_text() for path in source.rglob("*.py")}
    steps = re.findall(r"`(\w+)\.(?!py`)(\w+)`", page.partition("\n## Threads")[0])
    assert len(steps) > 10
    for owner, function in steps:
        sources = [text for path, text in code.items() if path.stem == owner or re.search(rf"class {owner}\b", text)]
        assert any(f"def {function}(" in text for text in sources), (owner, function)


def test_api_reference_has_every_export_and_option():
    page = (ROOT / "docs/api.md").read_text()
    exports = [name for module in (lanetrace_otel, query, testing) for name in module.__all__]
    assert [name for name in exports if not re.search(rf"\b{name}\b", page)] == []
    documented_options = re.findall(r"^    (\w+): .* = None,$", page, re.MULTILINE)
    assert documented_options == list(inspect.signature(LaneTraceMiddleware).parameters)
