"""Reading files as programs, editors and shells save them."""

import gzip
import json
import os
import threading
import tracemalloc
from compression import zstd

import pytest

from lanetrace_otel.query import InvalidTraceError, NotFoundError, SourceError, open_source
from lanetrace_otel.query._factory import create_source
from lanetrace_otel.query._source import Listener, ReadLimits
from support.trace_data import build_run, build_span, build_tool_call, encode_json_lines, encode_otlp

SPANS = [*build_run(name="café ☕"), *build_run(10, name="second")]
JSON_LINES = encode_json_lines(SPANS)
INDENTED = json.dumps(encode_otlp(SPANS), indent=2, ensure_ascii=False)
ENCODINGS = {
    "plain": JSON_LINES.encode(),
    "no final newline": JSON_LINES.rstrip().encode(),
    "blank lines and CRLF": ("\n" + JSON_LINES.replace("\n", "\r\n  \r\n")).encode(),
    "byte order mark": JSON_LINES.encode("utf-8-sig"),
    "concatenated with byte order marks": JSON_LINES.encode("utf-8-sig") * 2,
    "utf-16": JSON_LINES.encode("utf-16"),
    "reversed": "\n".join(reversed(JSON_LINES.splitlines())).encode(),
    "gzip": gzip.compress(JSON_LINES.encode()),
    "zstd": zstd.compress(JSON_LINES.encode()),
    "indented": INDENTED.encode(),
    "indented by jq": "".join(
        json.dumps(json.loads(line), indent=2) + "\n" for line in JSON_LINES.splitlines()
    ).encode(),
    "with metrics": ('{"resourceMetrics": []}\n' + JSON_LINES).encode(),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "traces.jsonl"


def list_runs(source):
    return [(run.run_name, run.input_tokens) for run in source.find_runs()]


@pytest.mark.parametrize("data", ENCODINGS.values(), ids=ENCODINGS)
def test_encoding_does_not_change_the_result(path, data, caplog):
    path.write_bytes(data)
    assert list_runs(open_source(path)) == [("second", 10), ("café ☕", 10)]
    assert len(open_source(str(path)).get_trace(SPANS[0].trace_id).spans) == 2
    assert caplog.messages == []


def test_trace_can_span_several_files(tmp_path):
    paths = [tmp_path / "old.jsonl", tmp_path / "new.jsonl"]
    paths[0].write_text(encode_json_lines(SPANS[::2]))
    paths[1].write_text(encode_json_lines(SPANS[1::2]))
    assert list_runs(open_source(paths)) == [("second", 10), ("café ☕", 10)]


def test_pipe_can_be_queried_twice(path):
    os.mkfifo(path)
    threading.Thread(target=path.write_text, args=(JSON_LINES,), daemon=True).start()
    with open_source(path) as source:
        assert list_runs(source) == list_runs(source) == [("second", 10), ("café ☕", 10)]


@pytest.mark.parametrize(
    "data",
    [
        (JSON_LINES + JSON_LINES[:300]).encode(),
        (JSON_LINES + JSON_LINES[:300] + "\n").encode(),
        (JSON_LINES + '{"name": "é').encode()[:-1],
        gzip.compress(JSON_LINES.encode())[:-4],
    ],
    ids=["cut", "cut and saved by an editor", "cut inside a character", "gzip without its trailer"],
)
def test_incomplete_last_line_is_skipped_with_a_warning(path, data, caplog):
    path.write_bytes(data)
    assert list_runs(open_source(path)) == [("second", 10), ("café ☕", 10)]
    assert caplog.messages == [f"Skipped line 5 of {path}: the line is incomplete."]


@pytest.mark.extended
def test_line_that_a_killed_writer_cut_at_any_byte_is_skipped(path, caplog):
    line = encode_json_lines([build_span("é\x01", COMPACTED=True, COST=1e-7)]).strip().encode()
    for length in range(2, len(line)):
        caplog.clear()
        path.write_bytes(line[:length] + b"\n" + JSON_LINES.encode())
        assert len(open_source(path).find_runs()) == 2
        assert caplog.messages == [f"Skipped line 1 of {path}: the line is incomplete."], line[:length]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (JSON_LINES + "INFO started\n", "line 5, column 1: invalid JSON"),
        (JSON_LINES + "{not json}", "line 5, column 2: invalid JSON"),
        (JSON_LINES + JSON_LINES.replace(":", "=", 1), "line 5, column 17: invalid JSON"),
        (JSON_LINES + '{"name": "a"}\n', "line 5: this is not trace data"),
        (JSON_LINES.replace("0.5", '"N/A"'), "line 1: the attribute lanetrace.cost_usd must be of type float"),
        (JSON_LINES.replace('"spanId"', '"id"'), "line 1: the field 'spanId' is missing"),
        (JSON_LINES.replace(SPANS[0].trace_id, "xyz"), "line 1: 'xyz' is not an id"),
        ("\n" + INDENTED.replace('"resource":', "resource:", 1), "line 5, column 7: invalid JSON"),
        (INDENTED[:60], "line 5, column .*: invalid JSON"),
        ("[" * 1_000_000 + "]\n", "line 1: the JSON is nested too deeply"),
        (JSON_LINES.encode("cp1252", "ignore"), "line 2: this is not UTF-8"),
        (b"\x1f\x8b not gzip data", "line 1: cannot decode the file"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.startswith("line") else "",
)
def test_bad_input_names_the_file_and_line(path, data, message):
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    with pytest.raises(InvalidTraceError, match=f"^{path}, {message}"):
        open_source(path).find_runs()
    with pytest.raises(InvalidTraceError, match=f"^{path}, {message}"):
        open_source(path).get_trace(SPANS[0].trace_id)


def test_missing_file_directory_and_empty_file_are_named(path):
    with pytest.raises(SourceError, match=f"cannot read {path}: No such file"):
        open_source(path).find_runs()
    with pytest.raises(SourceError, match="Is a directory"):
        open_source(path.parent).find_runs()
    path.touch()
    with pytest.raises(NotFoundError, match=f"no run in {path}"):
        open_source(path).get_newest_run()


def test_size_limits_refuse_a_trace_and_a_document(path, caplog):
    path.write_text(JSON_LINES + encode_json_lines([build_tool_call(SPANS[1])]))
    source = create_source(path, {}, Listener(), ReadLimits(max_spans_per_trace=2))
    with pytest.raises(InvalidTraceError, match="exceeds the limit of 2 spans"):
        source.get_trace(SPANS[0].trace_id)
    assert list_runs(source) == [("second", 10)]
    assert caplog.messages[0].startswith(f"Skipped a trace: trace {SPANS[0].trace_id}")
    with pytest.raises(InvalidTraceError, match="line 1: the document exceeds"):
        create_source(path, {}, Listener(), ReadLimits(max_document_bytes=100)).find_runs()


def test_traces_without_genai_calls_are_listed_only_if_there_are_no_others(path):
    request = encode_json_lines([build_span("GET /health", start=100)])
    path.write_text(request)
    assert list_runs(open_source(path)) == [("GET /health", None)]
    path.write_text(request + JSON_LINES)
    assert list_runs(open_source(path)) == [("second", 10), ("café ☕", 10)]


def test_lines_appended_during_a_search_are_left_for_the_next(path):
    class AppendingListener(Listener):
        def update_progress(self, fraction):
            if fraction:
                with path.open("a") as file:
                    file.write(encode_json_lines([build_tool_call(SPANS[1])]))

    path.write_text(JSON_LINES)
    source = create_source(path, {}, AppendingListener(), ReadLimits())
    assert [run.tool_call_count for run in source.find_runs()] == [0, 0]


@pytest.mark.extended
def test_memory_does_not_grow_with_the_content_of_a_file(path):
    path.write_text(encode_json_lines(span for _ in range(100) for span in build_run(LABEL="x" * 100_000)))
    tracemalloc.start()
    try:
        assert len(open_source(path).find_runs()) == 100
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 4
    finally:
        tracemalloc.stop()
