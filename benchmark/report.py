"""Prints the results as the Markdown tables of docs/performance.md.

`results` maps each workload's key to a `Cost` for each tracer's name.
"""

import statistics

from tracers import BASELINE, BASELINE_SETTINGS, FLOOR, OTHER_SETTINGS, OURS, PEERS, UNTRACED
from workloads import WORKLOADS, Group

PACED_KEY = "one-per-second"


def print_table(title, header, rows):
    """Omits the columns that have no value, and the table if it has no rows."""
    if not rows:
        return
    column_indexes = [index for index in range(len(header)) if any(row[index] is not None for row in rows)]
    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(_format_cell(row[index]) for index in column_indexes)} |", flush=True)


def print_results(results):
    main_keys = _select_keys(results, Group.MAIN)
    compared_keys = _select_keys(results, Group.MAIN, Group.OTHER, Group.SCALING)
    compared_keys += [PACED_KEY] * (PACED_KEY in results)
    _print_cpu_table(results, compared_keys)
    baseline_keys = [key for key in compared_keys if BASELINE.name in results[key] or key in main_keys]
    title = "Against 0.2.0: CPU added, ms a run"
    _print_field_table(title, results, baseline_keys, "cpu_ms", [OURS], [BASELINE, *BASELINE_SETTINGS])
    _print_feature_table(results)
    _print_field_table("Other settings: CPU added, ms a run", results, main_keys, "cpu_ms", [OURS], OTHER_SETTINGS)
    _print_field_table("Latency added, ms a run", results, main_keys, "latency_ms", [UNTRACED], [OURS, *PEERS])
    _print_field_table("Kilobytes sent for each run", results, main_keys, "kilobytes", [], [OURS, *PEERS])


def _format_cell(value):
    if value is None:
        return ""
    return f"{value:.2f}" if isinstance(value, float) else value


def _select_keys(results, *groups):
    return [key for key, workload in WORKLOADS.items() if key in results and workload.group in groups]


def _get_title(key):
    return "one tool call, one run a second" if key == PACED_KEY else WORKLOADS[key].title


def _get_values(costs, tracers, field_name="cpu_ms"):
    return [getattr(costs[tracer.name], field_name) if tracer.name in costs else None for tracer in tracers]


def _compute_peer_ratio(costs):
    peer_times = [cpu_ms for cpu_ms in _get_values(costs, PEERS) if cpu_ms is not None]
    return costs[OURS.name].cpu_ms / min(peer_times) if peer_times else None


def _print_cpu_table(results, keys):
    tracers = [UNTRACED, OURS, *PEERS, FLOOR]
    rows = []
    for key in keys:
        costs = results[key]
        share = costs[OURS.name].cpu_ms / costs[UNTRACED.name].cpu_ms
        rows.append([_get_title(key), *_get_values(costs, tracers), _compute_peer_ratio(costs), f"{share:.0%}"])
    print_table("CPU added, ms a run", ["Workload", *(tracer.name for tracer in tracers), "ratio", "share"], rows)

    main_keys = [key for key, workload in WORKLOADS.items() if workload.group is Group.MAIN]
    ratios = [_compute_peer_ratio(results[key]) if key in results else None for key in main_keys]
    if all(ratio and ratio > 0 for ratio in ratios):  # With few rounds, noise can make a ratio negative.
        print(f"\nGeometric mean of the main workloads' ratios: {statistics.geometric_mean(ratios):.2f}")


def _print_field_table(title, results, keys, field_name, reference_tracers, subject_tracers):
    """Prints nothing unless one of `subject_tracers` was measured."""
    keys = [key for key in keys if any(tracer.name in results[key] for tracer in subject_tracers)]
    tracers = [*reference_tracers, *subject_tracers]
    rows = [[_get_title(key), *_get_values(results[key], tracers, field_name)] for key in keys]
    print_table(title, ["Workload", *(tracer.name for tracer in tracers)], rows)


def _print_feature_table(results):
    rows = []
    for key in _select_keys(results, Group.FEATURES):
        workload = WORKLOADS[key]
        costs = results[key]
        rows.append(
            [
                workload.title,
                WORKLOADS[workload.input_key].title,
                *_get_values(costs, [UNTRACED, OURS]),
                results[workload.input_key][OURS.name].cpu_ms,
                costs[OURS.name].kilobytes,
            ]
        )
    header = ["Feature", "Input", "untraced", "ours", "ours without the feature", "kB exported"]
    print_table("Features: CPU added, ms a run", header, rows)
