"""Totals and alerts in a real Prometheus. Hours of history are pushed as OTLP with past timestamps."""

import re
import time
from typing import NamedTuple

import pytest
import requests
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from support.agents import get_single, run_python
from support.queries import DASHBOARD, PANELS, TARGETS, get_documented_queries, get_panel_query, substitute_variables
from support.receivers import wait_until
from support.servers import Prometheus

ZERO_INGESTION_FLAG = "--enable-feature=created-timestamp-zero-ingestion"
COUNTERS = {
    "lanetrace.cost": "{USD}",
    "gen_ai.client.inference.usage.input_tokens": "{token}",
    "gen_ai.client.inference.usage.output_tokens": "{token}",
}
HISTOGRAMS = ("gen_ai.invoke_agent.duration", "gen_ai.execute_tool.duration")


class Process(NamedTuple):
    """Times are minutes. `exports` maps each to the count so far, which every counter and histogram then has."""

    start: float
    exports: dict
    instance: str | None = None
    end_reason: str = "raised"
    oldest_call_seconds: float = 0


def build_steady_process(start, last, rate=1, **fields):
    return Process(start, {minute: rate * (minute - start) for minute in range(start + 1, last + 1)}, **fields)


def build_short_process(start, count, **fields):
    return Process(start, {start + 0.1: count}, **fields)


def push_history(prometheus, services, minute_zero):
    def build_attributes(pairs):
        return [{"key": key, "value": {"string_value": value}} for key, value in pairs.items()]

    def convert_to_nanoseconds(minute):
        return int((minute_zero + 60 * minute) * 1000) * 10**6

    def build_resource_metrics(minute, count, service, index, process):
        labels = {"gen_ai.agent.name": "lead", "lanetrace.run.end_reason": process.end_reason, "error.type": "E"}
        labels["lanetrace.purpose"] = "agent"
        point = {
            "start_time_unix_nano": convert_to_nanoseconds(process.start),
            "time_unix_nano": convert_to_nanoseconds(minute),
            "attributes": build_attributes(labels),
        }
        sum_data = {"aggregation_temporality": 2, "is_monotonic": True, "data_points": [{**point, "as_double": count}]}
        histogram_data = {
            "aggregation_temporality": 2,
            "data_points": [{**point, "count": count, "bucket_counts": [count]}],
        }
        gauge_data = {"data_points": [{**point, "as_double": process.oldest_call_seconds}]}
        metrics = [{"name": name, "unit": unit, "sum": sum_data} for name, unit in COUNTERS.items()]
        metrics += [{"name": name, "unit": "s", "histogram": histogram_data} for name in HISTOGRAMS]
        provider_sdk_sum_data = {**sum_data, "data_points": [{**point, "attributes": [], "as_double": count}]}
        metrics += [{"name": name, "sum": provider_sdk_sum_data} for name in COUNTERS if name.startswith("gen_ai")]
        metrics.append({"name": "lanetrace.calls.oldest_age", "unit": "s", "gauge": gauge_data})
        resource = {"service.name": service, "service.instance.id": process.instance or str(index)}
        return {"resource": {"attributes": build_attributes(resource)}, "scope_metrics": [{"metrics": metrics}]}

    exports = [
        (minute, count, service, index, process)
        for service, processes in services.items()
        for index, process in enumerate(processes)
        for minute, count in process.exports.items()
    ]
    for export in sorted(exports):
        body = ExportMetricsServiceRequest(resource_metrics=[build_resource_metrics(*export)]).SerializeToString()
        headers = {"Content-Type": "application/x-protobuf"}
        response = requests.post(f"{prometheus.api_url}/otlp/v1/metrics", body, headers=headers, timeout=30)
        assert response.ok, response.text


# What each service added between minutes 0 and 60, and its processes.
HISTORIES = {
    "scripts": (
        9,
        [
            build_short_process(-20, 7),
            build_short_process(-2, 7),
            build_short_process(5, 3),
            build_short_process(30, 3),
            build_short_process(59, 3),
            build_short_process(61, 7),
        ],
    ),
    "long-lived": (60, [build_steady_process(-30, 65)]),
    "idle": (0, [Process(-30, dict.fromkeys(range(-29, 65), 40))]),
    "ends-inside": (20, [build_steady_process(-30, 20)]),
    "starts-inside": (30, [build_steady_process(45, 65, rate=2)]),
    "restarts": (20 + 35, [build_steady_process(-30, 20), build_steady_process(25, 65)]),
    "restarts-with-its-id": (
        20 + 35,
        [build_steady_process(-30, 20, instance="pod"), build_steady_process(25, 65, instance="pod")],
    ),
    "is-down-at-the-start": (
        10,
        [build_steady_process(-50, -20, instance="pod"), build_steady_process(50, 65, instance="pod")],
    ),
    "sleeps": (3 + 4, [Process(-90, {-80: 50, 10: 53, 40: 57})]),
    "exports-at-once": (3, [Process(10, {10: 3})]),
}
# Only the zero sample that Prometheus stores at a start distinguishes these from one idle process.
SHARED_ID_HISTORIES = {
    "cron-with-one-id": (9, [build_short_process(minute, 3, instance="job") for minute in (-20, 5, 25, 45)])
}


@pytest.mark.parametrize("excluded_flag", [None, ZERO_INGESTION_FLAG], ids=["stack", "stock"])
def test_dashboard_and_documented_totals_are_exact(tmp_path, excluded_flag):
    histories = HISTORIES if excluded_flag else HISTORIES | SHARED_ID_HISTORIES
    start = int(time.time()) - 70 * 60
    end = start + 60 * 60
    bar_queries = [target["expr"] for target in TARGETS if "$__interval" in target.get("expr", "")]
    assert len(bar_queries) == 10
    with Prometheus(tmp_path, excluded_flag) as prometheus:
        push_history(prometheus, {service: processes for service, (_, processes) in histories.items()}, start)
        for service, (increase, _) in histories.items():
            for title, total in (
                ("Cost", increase),
                ("Agent runs, sub-agents included", increase),
                ("Tokens", 2 * increase),
            ):
                assert prometheus.query_values(get_panel_query(title, service=service), time=end) == [total], (
                    service,
                    title,
                )
            for query in (substitute_variables(query, service, "2m") for query in bar_queries):
                series = prometheus.get_data("query_range", query=query, start=start + 120, end=end, step=120)["result"]
                assert sum(float(value) for _, value in get_single(series)["values"]) == increase, (service, query)
        total_increase = sum(increase for increase, _ in histories.values())
        exact_queries = [query for query in get_documented_queries("promql") if "anchored" in query]
        assert [prometheus.query_values(query, time=end) for query in exact_queries] == [[total_increase]] * 3


def test_total_without_anchored_is_exact_for_unique_instance_ids(tmp_path):
    histories = {service: history for service, history in HISTORIES.items() if not history[1][0].instance}
    start = int(time.time()) - 70 * 60
    query = get_single(
        [query for query in get_documented_queries("promql") if "offset" in query and "anchored" not in query]
    )
    with Prometheus(tmp_path, ZERO_INGESTION_FLAG) as prometheus:
        push_history(prometheus, {service: processes for service, (_, processes) in histories.items()}, start)
        assert prometheus.query_values(query, time=start + 3600) == [
            sum(increase for increase, _ in histories.values())
        ]


def test_dashboard_counts_short_processes_in_namespace(tmp_path):
    script = """
        import sys
        from support.agents import build_agent
        from langchain_core.messages import AIMessage

        usage = {"input_tokens": 1_000_000, "output_tokens": 500_000, "total_tokens": 1_500_000}
        response = AIMessage("Hi", usage_metadata=usage, response_metadata={"finish_reason": sys.argv[1]})
        build_agent(response, options={"prices": {"scripted": {"input": 1, "output": 4}}}).invoke({"messages": "Hi"})
    """
    with Prometheus(tmp_path) as prometheus:
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"{prometheus.api_url}/otlp",
            "OTEL_TRACES_SAMPLER": "always_off",
            "OTEL_METRICS_EXPORTER": "otlp",
            "OTEL_RESOURCE_ATTRIBUTES": "service.namespace=shop,service.name=nightly",
        }
        for finish_reason in ("stop", "stop", "length"):
            run_python(script, finish_reason, env=env)

        variable = get_single(DASHBOARD["templating"]["list"])
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        job = get_single(prometheus.get_data(f"label/{label}/values", **{"match[]": selector}))
        service = re.search(variable["regex"].strip("/"), job)[1]
        assert (job, service) == ("shop/nightly", "nightly")  # Tempo knows only the second

        def query_panel(title):
            return sorted(prometheus.query_values(get_panel_query(title, service=service)))

        assert query_panel("Cost") == [9]
        assert query_panel("Tokens") == [4_500_000]
        assert query_panel("Agent runs, sub-agents included") == [3]
        assert query_panel("Runs, by end reason") == [1, 2]
        assert query_panel("Runs that ended badly") == [pytest.approx(1 / 3)]
        assert get_single(query_panel(get_single([title for title in PANELS if title.startswith("Run duration")]))) > 0


def test_each_alert_fires_only_for_its_condition(tmp_path):
    def build_runs(minute, good_count, bad_count):
        return [
            build_short_process(minute, good_count, end_reason="answered"),
            build_short_process(minute, bad_count, end_reason="model_failed"),
        ]

    services = {
        "stuck": [Process(-15, {-0.2: 0}, oldest_call_seconds=700)],
        "slow": [Process(-15, {-0.2: 0}, oldest_call_seconds=500)],
        "was-stuck-and-died": [Process(-30, {-3: 0}, oldest_call_seconds=700)],
        "worse-than-before": build_runs(-200, 90, 10) + build_runs(-5, 15, 5),
        "new-and-bad": build_runs(-5, 0, 5),
        "as-bad-as-ever": build_runs(-200, 80, 20) + build_runs(-5, 15, 5),
        "down-for-hours": build_runs(-200, 0, 100) + build_runs(-5, 0, 5),
        "too-few-to-tell": build_runs(-5, 0, 4),
        "a-small-share": build_runs(-5, 95, 5),
        "recovered": build_runs(-90, 0, 100) + build_runs(-5, 9, 0),
        "pauses": [build_short_process(-5, 9, end_reason="paused")],
        "drains": [build_short_process(-5, 9, end_reason="drained")],
        "costly-scripts": [build_short_process(minute, 4, end_reason="answered") for minute in (-50, -30, -1)],
        "cheap-for-hours": [Process(-300, {m: 500 + m // 10 for m in range(-120, 0, 2)}, end_reason="answered")],
    }
    expected = {  # a run costs a dollar here
        "AgentCallStuck": {"stuck"},
        "AgentRunsEndingBadly": {"worse-than-before", "new-and-bad", "down-for-hours"},
        "AgentSpendHigh": {"costly-scripts", "worse-than-before", "as-bad-as-ever", "a-small-share"},
    }
    with Prometheus(tmp_path) as prometheus:
        push_history(prometheus, services, time.time())
        prometheus.load_rules()
        wait_until(lambda: any(group["evaluationTime"] for group in prometheus.get_data("rules")["groups"]))
        firing = [alert for alert in prometheus.get_data("alerts")["alerts"] if alert["state"] == "firing"]
    assert {
        name: {a["labels"]["job"] for a in firing if a["labels"]["alertname"] == name} for name in expected
    } == expected
    assert {alert["annotations"]["summary"] for alert in firing} >= {
        "A call of lead has been open for 11m 40s.",
        "25% of the runs of lead ended badly in 15 minutes.",
        "costly-scripts spent $12.00 in the last hour.",
    }
