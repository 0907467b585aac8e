"""Measures what tracing adds to a run, and prints the tables of docs/performance.md. README.md has the method."""

import argparse
import sys
import time

import report
from environments import PYTHON_VERSION, Environments
from measurement import Benchmark
from report import PACED_KEY
from texts import ADVERSARIAL_PATTERNS
from tracers import BASELINE, FLOOR, OFFICIAL, OURS, PEERS, TRACERS, UNTRACED
from workloads import ADVERSARIAL_LENGTHS, ADVERSARIAL_WORKLOADS, WORKLOADS, Group

STARTUP_KEY = "startup"
ADVERSARIAL_KEY = "adversarial-text"
ROW_KEYS = [*WORKLOADS, PACED_KEY, STARTUP_KEY, ADVERSARIAL_KEY]
TRACERS_BY_GROUP = {
    Group.MAIN: list(TRACERS.values()),
    Group.OTHER: [UNTRACED, OURS, *PEERS, FLOOR, BASELINE],
    Group.SCALING: [UNTRACED, OURS, FLOOR, BASELINE],
    Group.FEATURES: [UNTRACED, OURS],
    Group.INPUTS: [UNTRACED, OURS],
}


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--workload",
        nargs="+",
        action="extend",
        choices=[*ROW_KEYS, *map(str, Group)],
        metavar="KEY",
        help="only these rows or groups: %(choices)s",
    )
    parser.add_argument(
        "--tracer",
        nargs="+",
        action="extend",
        choices=TRACERS,
        metavar="NAME",
        help="only these, beside untraced and ours: %(choices)s",
    )
    parser.add_argument("--rounds", type=int, default=7, help="samples of each tracer on each row (default: 7)")
    parser.add_argument("--upgrade", action="store_true", help="first upgrade the environments to the latest releases")
    parser.add_argument("--smoke-test", action="store_true", help="make one run of each short row, with one peer")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error(f"--rounds must be at least 1, got {arguments.rounds}")
    if arguments.smoke_test:
        arguments.rounds = 1
        arguments.tracer = arguments.tracer or [OFFICIAL.name, FLOOR.name]
    return arguments


def select_row_keys(selection):
    """Expands groups, and adds the input of each feature's row."""
    workloads = [workload for workload in WORKLOADS.values() if {workload.key, workload.group} & set(selection)]
    keys = {*selection, *(workload.key for workload in workloads), *(workload.input_key for workload in workloads)}
    return [key for key in ROW_KEYS if key in keys]


def print_versions(environments, tracers):
    versions = environments.get_versions()
    rows = [["Python", PYTHON_VERSION]]
    rows += [[package, versions[package]] for package in ("langchain", "langgraph", "deepagents", "opentelemetry-sdk")]
    for peer in tracers:
        rows.append([f"{peer.name}: {peer.requirement}", environments.get_versions(peer.requirement)[peer.requirement]])
    report.print_table("Versions", ["Package", "Version"], rows)


def print_startup(benchmark, tracers, round_count, concurrent_run_count):
    untraced_values = benchmark.measure_startup(UNTRACED, round_count, concurrent_run_count)
    rows = []
    for tracer in tracers:
        values = benchmark.measure_startup(tracer, round_count, concurrent_run_count)
        rows.append([tracer.name, *(value - base for value, base in zip(values, untraced_values, strict=True))])
    header = ["Tracer", "import and first use, ms", "MB", f"{concurrent_run_count:,} concurrent runs, MB"]
    report.print_table("Start and memory", header, rows)


def print_adversarial_text(benchmark, patterns):
    rows = []
    for pattern in patterns:
        workloads = [ADVERSARIAL_WORKLOADS[f"{pattern}:{length}"] for length in ADVERSARIAL_LENGTHS]
        costs = [benchmark.compare(workload, [UNTRACED, OURS], 1, 1)[OURS.name] for workload in workloads]
        rows.append([f"`{pattern}`", *(cost.cpu_ms for cost in costs)])
    slowest_rows = sorted(rows, key=lambda row: row[-1], reverse=True)[:3]
    report.print_table("Masking adversarial text: CPU added, ms", ["Repeated", "100 kB", "1 MB"], slowest_rows)


def main():
    start_time = time.monotonic()
    arguments = parse_arguments()
    is_smoke_test = arguments.smoke_test
    row_keys = select_row_keys(arguments.workload or ROW_KEYS)
    if is_smoke_test:
        row_keys = [key for key in row_keys if not (key in WORKLOADS and WORKLOADS[key].is_long)]
    tracer_names = {UNTRACED.name, OURS.name, *(arguments.tracer or TRACERS)}

    def select_tracers(tracers):
        return [tracer for tracer in tracers if tracer.name in tracer_names]

    environments = Environments(arguments.upgrade)
    print_versions(environments, select_tracers(PEERS))
    results = {}
    with Benchmark(environments) as benchmark:
        for workload in (WORKLOADS[key] for key in row_keys if key in WORKLOADS):
            print(f"{time.monotonic() - start_time:4.0f} s: {workload.key}", file=sys.stderr)
            tracers = select_tracers(TRACERS_BY_GROUP[workload.group])
            run_count = 1 if is_smoke_test else workload.run_count
            results[workload.key] = benchmark.compare(workload, tracers, arguments.rounds, run_count)
        if PACED_KEY in row_keys:
            tracers = select_tracers(TRACERS_BY_GROUP[Group.OTHER])
            # 15 runs span three of the peers' export intervals.
            run_count = 1 if is_smoke_test else 15
            round_count = max(1, arguments.rounds // 2)
            results[PACED_KEY] = benchmark.compare_paced(WORKLOADS["one-tool"], tracers, round_count, run_count)
        report.print_results(results)
        if STARTUP_KEY in row_keys:
            tracers = select_tracers([OURS, OFFICIAL])
            print_startup(benchmark, tracers, max(1, arguments.rounds // 7), 10 if is_smoke_test else 1000)
        if ADVERSARIAL_KEY in row_keys:
            print_adversarial_text(benchmark, ADVERSARIAL_PATTERNS[:1] if is_smoke_test else ADVERSARIAL_PATTERNS)
    print(f"\nFinished in {time.monotonic() - start_time:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
