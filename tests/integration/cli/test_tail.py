"""The tail command."""

import contextlib
import gzip
import http.client
import json
import os
import pty
import re
import signal
import subprocess
import termios
import threading

import pyte
import pytest
from google.rpc.status_pb2 import Status

from lanetrace_otel import flush, score, watch
from lanetrace_otel._cli import main
from lanetrace_otel.query import Trace
from lanetrace_otel.testing import call
from support.agents import (
    build_agent,
    build_constant_tool,
    run_python,
)
from support.commands import EXECUTABLE
from support.conversations import run_blocked_agents
from support.receivers import wait_until
from support.trace_data import build_run, encode_otlp

PROTOBUF_HEADERS = {"Content-Type": "application/x-protobuf"}
JSON_HEADERS = {"Content-Type": "application/json"}
TAIL_COMMAND = [EXECUTABLE, "tail", "--port", "0"]
HOSTILE_TEXT = "\x1b[2J\x9b\u202e\nend;%%{init}<b>`x`#1;"


@contextlib.contextmanager
def start_tail(*arguments):
    with subprocess.Popen(
        [*TAIL_COMMAND, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            process.port = int(re.search(r"127\.0\.0\.1:(\d+)", process.stderr.readline())[1])
            process.url = f"127.0.0.1:{process.port}"
            process.read_next_run = lambda: "".join(iter(process.stdout.readline, "\n"))
            yield process
        finally:
            process.kill()


class Terminal:
    """Runs tail on a pseudo-terminal, and keeps the screen that a person would see."""

    def __init__(self, columns=100, lines=30):
        self.screen = pyte.Screen(columns, lines)
        self.raw_output = b""
        self._lock = threading.Lock()
        self._primary_fd, secondary_fd = pty.openpty()
        termios.tcsetwinsize(secondary_fd, (lines, columns))
        env = {"TERM": "xterm", "LANG": "C.UTF-8", "PYTHONPATH": os.environ.get("PYTHONPATH", "")}
        self.process = subprocess.Popen(
            TAIL_COMMAND, stdin=secondary_fd, stdout=secondary_fd, stderr=secondary_fd, env=env
        )
        os.close(secondary_fd)
        self._reader = threading.Thread(target=self._read_output, daemon=True)

    def __enter__(self):
        self._reader.start()
        self.url = self.wait_for(r"127\.0\.0\.1:\d+")[0]
        return self

    def __exit__(self, *exception_info):
        self.stop(signal.SIGKILL)
        os.close(self._primary_fd)

    @property
    def text(self):
        with self._lock:
            return "\n".join(line.rstrip() for line in self.screen.display)

    def wait_for(self, pattern):
        return wait_until(lambda: re.search(pattern, self.text), 60)

    def stop(self, signal_number):
        self.process.send_signal(signal_number)
        self._reader.join(60)
        return self.process.wait(60)

    def _read_output(self):
        stream = pyte.ByteStream(self.screen)
        with contextlib.suppress(OSError):  # the other end was closed
            while data := os.read(self._primary_fd, 65536):
                with self._lock:
                    self.raw_output += data
                    stream.feed(data)


@pytest.mark.extended
def test_terminal_replaces_the_live_view_with_the_waterfall():
    with Terminal(columns=72) as terminal:
        with run_blocked_agents(terminal.url):
            terminal.wait_for(r"lead · running for \d+ s")
            terminal.wait_for(r"waiting on execute_tool query_db for [1-9]\d* s\n(.*\n)*.*analyst \[unfinished]")
        terminal.wait_for("< Done.")
        assert terminal.stop(signal.SIGINT) == 130
    assert not re.search("unfinished|running for|waiting on", terminal.text)
    rows = re.findall(r"^.*(?:invoke_agent|chat|execute_tool) .*\n", terminal.text, re.MULTILINE)
    assert [bool(re.search(r"\d m?s\b", row)) for row in rows] == [True] * 12  # none was wrapped
    lines = terminal.text.splitlines()
    colors = {text: terminal.screen.buffer[[text in line for line in lines].index(True)][10].fg for text in "✗<"}
    assert colors == {"✗": "red", "<": "default"}
    assert not terminal.screen.cursor.hidden


@pytest.mark.extended
def test_live_view_fits_the_terminal_and_escapes_span_text():
    name = "[red]x[/] :x: \x1b]0;title\x07\x1b[2J"
    with (
        Terminal(lines=12) as terminal,
        run_blocked_agents(terminal.url, count=12, run_name=name, tool_name=name, progress=0.5),
    ):
        terminal.wait_for(r"(\[red]x\[/] :x: .*\nwaiting on execute_tool \[red]x\[/] :x: .*\n){5}… and 7 more")
        assert terminal.text.startswith("Listening")  # nothing has scrolled or been cleared
        assert terminal.stop(signal.SIGTERM) == 143
    assert terminal.screen.title == ""
    assert terminal.raw_output.count("· unfinished ·".encode()) == 12


@pytest.mark.extended
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_pipe_gets_progress_lines_and_unfinished_runs_at_exit(signal_number, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    with start_tail() as process, run_blocked_agents(process.url, progress=0.2, capture_content=False):
        line = next(line for line in process.stdout if "query_db" in line)
        process.send_signal(signal_number)
        remainder = process.stdout.read()
        assert process.wait() == 128 + signal_number
    state = r"running for \d+ s · waiting on execute_tool query_db for \d+ s · [\d,]+ in, 80 out · [0-9a-f]{32}\n"
    assert re.fullmatch(f"report · {state}", line)
    assert re.search(rf"report · unfinished · {state}invoke_agent lead \[unfinished]", remainder)
    assert remainder.count("chat scripted") == 4
    assert remainder.replace("\n", "").isprintable()


@pytest.mark.extended
def test_killed_run_is_reported_as_silent():
    script = """
        import sys, threading
        from support.conversations import run_blocked_agents
        with run_blocked_agents(sys.argv[1], progress=0.2):
            threading.Event().wait()
    """
    with start_tail() as process, run_python(script, process.url, wait=False) as sender:
        try:
            next(line for line in process.stdout if "query_db" in line)
        finally:
            sender.kill()
        line = next(line for line in process.stdout if "silent" in line)
    assert re.match(r"report · silent for \d+ s, after running for \d+ s · was waiting on execute_tool query_db", line)


@pytest.mark.extended
def test_late_score_is_printed():
    with start_tail() as process:
        with watch() as run:
            build_agent(options={"url": process.url}).invoke({"messages": "Hi"})
        process.read_next_run()
        score(run.traceparent, "helpful", 0.5, url=process.url)
        assert process.stdout.readline() == f"evaluate helpful = 0.5 · {run.trace_id}\n"


@pytest.mark.extended
def test_tail_ends_quietly_on_a_closed_pipe():
    with start_tail() as process:
        process.stdout.close()
        build_agent(options={"url": process.url}).invoke({"messages": "Hi"})
        assert (process.wait(60), process.stderr.read()) == (141, "")


@pytest.mark.extended
@pytest.mark.parametrize("format", ["waterfall", "mermaid"])
def test_finished_run_is_printed_with_span_text_escaped(format, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
    with start_tail("--format", format) as process:
        options = {"url": f"localhost:{process.port}", "run_name": HOSTILE_TEXT, "orchestrator": HOSTILE_TEXT}
        build_agent(
            [call("fetch"), call(HOSTILE_TEXT)],
            HOSTILE_TEXT,
            tools=[build_constant_tool(HOSTILE_TEXT)],
            options=options,
        ).invoke({"messages": HOSTILE_TEXT})
        assert flush()
        printed = process.read_next_run()
    assert printed.replace("\n", "").isprintable()
    if format == "waterfall":
        assert len(printed.splitlines()) == 9  # heading, question, five spans, an error and the answer
        return
    head, *remainder = printed.splitlines()
    text = r"(?:[\w .,()=/!?…-]|#\d+;)+"
    lanes = [line for line in remainder if re.fullmatch(rf"    (actor|participant) p\d as {text}", line)]
    arrows = [line for line in remainder if re.fullmatch(rf"    p\d(->>|-->>|--x)p\d: {text}", line)]
    assert (head, len(lanes), len(arrows), len(remainder)) == ("sequenceDiagram", 5, 10, 15)


def post(port, body, headers, path="/v1/traces"):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", path, body, headers)
        response = connection.getresponse()
        return response.status, response.getheader("content-type"), response.read()


@pytest.mark.extended
def test_verbose_prints_a_run_as_show_does():
    spans = build_run(name="report")
    with start_tail("--verbose") as process:
        post(process.port, json.dumps(encode_otlp(spans)), JSON_HEADERS)
        expected_lines = str(Trace.from_spans(spans)).splitlines()
        assert [process.stdout.readline().rstrip("\n") for _ in expected_lines] == expected_lines


@pytest.mark.extended
def test_json_chunked_and_large_requests_are_accepted():
    def encode_run(name, **attributes):
        return json.dumps(encode_otlp(build_run(name=name, **attributes))).encode()

    compressed = gzip.compress(encode_run("chunked"))
    requests = {
        "json": (encode_run("json"), {"Content-Type": "application/json; charset=utf-8"}),
        "chunked": (iter([compressed[:9], compressed[9:]]), {**JSON_HEADERS, "Content-Encoding": "gzip"}),
        "large": (encode_run("large", LABEL="x" * 17 * 2**20), JSON_HEADERS),
    }
    with start_tail() as process:
        for name, (body, headers) in requests.items():
            assert post(process.port, body, headers) == (200, "application/json", b"{}")
            assert process.read_next_run().startswith(f"{name} · ")


@pytest.mark.extended
def test_bad_requests_get_a_status_message_and_tail_continues():
    gzip_headers = {**PROTOBUF_HEADERS, "Content-Encoding": "gzip"}
    oversized_body = bytes(64 * 2**20 + 1)
    requests = [
        (400, b"\xff\xff", PROTOBUF_HEADERS),
        (400, b"not gzip", gzip_headers),
        (400, b"{", JSON_HEADERS),
        (400, b'{"resourceSpans": 1}', JSON_HEADERS),
        (400, b"-1\r\n", {**PROTOBUF_HEADERS, "Transfer-Encoding": "chunked"}),
        (404, b"", PROTOBUF_HEADERS, "/v1/metrics"),
        (411, b"", {**PROTOBUF_HEADERS, "Content-Length": "-1"}),
        (413, b"", {**PROTOBUF_HEADERS, "Content-Length": "999999999"}),
        (413, oversized_body, PROTOBUF_HEADERS),
        (413, iter([oversized_body]), PROTOBUF_HEADERS),
        (413, gzip.compress(oversized_body, 1), gzip_headers),
        (415, b"", {"Content-Type": "text/plain"}),
        (415, b"", {**PROTOBUF_HEADERS, "Content-Encoding": "br"}),
    ]
    with start_tail() as process:
        for expected_status, *request in requests:
            status, content_type, body = post(process.port, *request)
            message = json.loads(body)["message"] if request[1] is JSON_HEADERS else Status.FromString(body).message
            assert status == expected_status
            assert content_type == (JSON_HEADERS if request[1] is JSON_HEADERS else PROTOBUF_HEADERS)["Content-Type"]
            assert process.stderr.readline() == f"Refused a request: {message}.\n"
        assert main(["doctor", "--url", f"localhost:{process.port}"]) == 0
        assert "lanetrace-otel doctor" in process.read_next_run()


def test_port_in_use_is_reported(http_receiver, capsys):
    assert main(["tail", "--port", str(http_receiver.port)]) == 2
    assert "choose another with --port" in capsys.readouterr().err
