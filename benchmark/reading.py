"""Measures `show` and `report` on files, and prints the table of docs/reading-traces.md.

Each figure is the CPU time and peak memory of a new process with compiled bytecode. A file repeats one real run with
new ids, times and users. The baseline is a process that calls `json.loads` on each line.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

COMMAND = Path(sys.executable).with_name("lanetrace-otel")
BASELINE_SCRIPT = "import json, sys\nfor line in open(sys.argv[1], encoding='utf-8'): json.loads(line)"
RECORDING_SCRIPT = """
import sys
from langchain.agents import create_agent
from lanetrace_otel import LaneTraceMiddleware
from lanetrace_otel.testing import ScriptedModel, call

def find_order(order_id: int) -> str:
    '''Look up an order.'''
    return f"Order {order_id} was delivered on Monday."

calls = [call("find_order", order_id=index) for index in range(int(sys.argv[2]))]
prices = {"scripted": {"input": 3.0, "output": 15.0}}
middleware = LaneTraceMiddleware(output_file=sys.argv[1], prices=prices, metadata_keys=["user_id"], progress=False)
agent = create_agent(ScriptedModel(*calls, "All were delivered."), [find_order], middleware=[middleware])
agent.invoke({"messages": "Where are my orders?"}, {"metadata": {"user_id": "USER_ID"}})
"""
SMALL_RUN_SPAN_COUNT = 4
LARGE_RUN_SPAN_COUNT = 20


class Measurement(NamedTuple):
    cpu_seconds: float
    peak_megabytes: float


def measure_process(command, directory, round_count):
    """Return the lowest of `round_count` samples."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    environment["PYTHONPYCACHEPREFIX"] = str(directory / "bytecode")
    samples = []
    for _ in range(round_count):
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise SystemExit(f"{command} exited with status {process.returncode}")
        samples.append(Measurement(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024))
    return min(samples)


def record_run(directory, span_count):
    """Return one run as a single line of OTLP JSON, without the slow steps that a busy machine adds."""
    path = directory / f"run-{span_count}.jsonl"
    subprocess.run([sys.executable, "-c", RECORDING_SCRIPT, path, str(span_count // 2 - 1)], check=True)
    batches = [batch for line in path.read_bytes().splitlines() for batch in json.loads(line)["resourceSpans"]]
    spans = [span for batch in batches for scope in batch["scopeSpans"] for span in scope["spans"]]
    spans = [span for span in spans if not span["name"].startswith("step ")]
    if len(spans) != span_count:
        raise SystemExit(f"expected {span_count} spans, got {len(spans)}")
    batch = {"resource": batches[0]["resource"], "scopeSpans": [{"spans": spans}]}
    return json.dumps({"resourceSpans": [batch]}, separators=(",", ":"))


def write_runs(path, template, run_count):
    generator = random.Random(0)
    trace_id = re.search(r'"traceId":"(\w+)"', template)[1]
    pieces = re.split(r'(?<=UnixNano":")(\d+)', template)
    with path.open("w", encoding="utf-8") as file:
        for index in range(run_count):
            shifted = (str(int(piece) - index * 10**8) if piece.isdecimal() else piece for piece in pieces)
            line = "".join(shifted).replace(trace_id, generator.randbytes(16).hex())
            file.write(line.replace("USER_ID", f"user-{generator.randrange(1000)}") + "\n")


def print_row(label, path, measurement, baseline=None):
    ratio = f"{measurement.cpu_seconds / baseline.cpu_seconds:.1f}" if baseline else ""
    size = f"{path.stat().st_size / 1e6:,.2f}"
    print(
        f"| {label} | {size} | {measurement.cpu_seconds:.2f} | {ratio} | {measurement.peak_megabytes:.0f} |", flush=True
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000, help="runs in a file; default: 10000")
    parser.add_argument("--rounds", type=int, default=3, help="samples of each row; default: 3")
    parser.add_argument("--scaling", action="store_true", help="add a row with ten times as many runs, measured once")
    arguments = parser.parse_args()
    rows = [
        (arguments.runs, span_count, arguments.rounds) for span_count in (SMALL_RUN_SPAN_COUNT, LARGE_RUN_SPAN_COUNT)
    ]
    if arguments.scaling:
        rows.append((arguments.runs * 10, SMALL_RUN_SPAN_COUNT, 1))
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        path = directory / "traces.jsonl"
        templates = {count: record_run(directory, count) for count in (SMALL_RUN_SPAN_COUNT, LARGE_RUN_SPAN_COUNT)}
        print("| Command | File, MB | CPU seconds | Times `json.loads` | Memory, MB |\n|---|--:|--:|--:|--:|")
        write_runs(path, templates[LARGE_RUN_SPAN_COUNT], 1)
        show = measure_process([COMMAND, "show", "--source", path], directory, round_count=arguments.rounds + 2)
        print_row(f"`show`, one run of {LARGE_RUN_SPAN_COUNT} spans", path, show)
        for run_count, span_count, round_count in rows:
            write_runs(path, templates[span_count], run_count)
            baseline = measure_process([sys.executable, "-c", BASELINE_SCRIPT, path], directory, round_count)
            report = measure_process([COMMAND, "report", "--by", "user", "--source", path], directory, round_count)
            print_row(f"`report --by user`, {run_count:,} runs of {span_count} spans", path, report, baseline)


if __name__ == "__main__":
    main()
