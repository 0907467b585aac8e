"""The parts of the demo stack that run without Docker: its agent, Collector file, Prometheus and queries."""

import json
import os
import re
import subprocess
import sys

import pytest

from lanetrace_otel import _attribute_names
from support.agents import ROOT
from support.queries import TARGETS, get_documented_queries, substitute_variables
from support.receivers import GrpcReceiver, wait_until
from support.servers import COMPOSE_SERVICES, SERVERS_DIRECTORY, Collector, Jaeger, Prometheus, get_tool_path


def get_queries(language, target_key):
    dashboard_queries = [target[target_key] for target in TARGETS if target_key in target]
    return [substitute_variables(query) for query in dashboard_queries + get_documented_queries(language)]


def test_compose_file_is_valid_with_pinned_images_and_loopback_ports():
    command = [get_tool_path("docker-compose"), "--file", ROOT / "compose.yaml", "config", "--format", "json"]
    services = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    for service in services.values():
        assert "build" in service or re.search(r":v?\d+\.\d+\.\d+$", service["image"])
        bind_mounts = [volume for volume in service.get("volumes", ()) if volume["type"] == "bind"]
        assert all(os.path.isfile(volume["source"]) for volume in bind_mounts)


def test_collector_and_prometheus_images_have_tested_versions():
    collector_version = COMPOSE_SERVICES["collector"]["image"].partition(":")[2]
    assert f"collector/otelcol v{collector_version}\n" in (SERVERS_DIRECTORY / "collector/go.mod").read_text()
    # Prometheus 3.16.0 is version 0.316.0 of its Go module.
    major, minor, patch = COMPOSE_SERVICES["prometheus"]["image"].partition(":v")[2].split(".")
    module = f"prometheus/prometheus v0.{major}{minor:0>2}.{patch}"
    assert module in (SERVERS_DIRECTORY / "prometheus/go.mod").read_text()


def test_traceql_queries_parse_in_grafana_grammar():
    queries = get_queries("traceql", "query")
    invalid_query = "{ span.a = }"
    print_invalid_queries = """
        import {parser} from "@grafana/lezer-traceql";
        const isValid = query => !parser.parse(query).toString().includes("⚠");
        console.log(JSON.stringify(process.argv.slice(1).filter(query => !isValid(query))));
    """
    command = ["node", "--input-type=module", "--eval", print_invalid_queries, *queries, invalid_query]
    process = subprocess.run(command, cwd=get_tool_path("traceql-parser"), stdout=subprocess.PIPE, check=True)
    assert len(queries) > 10
    assert json.loads(process.stdout) == [invalid_query]


def test_traceql_queries_and_gateway_use_existing_attributes():
    used_names = set(re.findall(r"span\.([\w.]+)", " ".join(get_queries("traceql", "query"))))
    used_names |= set(re.findall(r'attributes\["([\w.]+)"]', (ROOT / "collector-config/gateway.yaml").read_text()))
    known_names = {value for value in vars(_attribute_names).values() if isinstance(value, str)}
    assert len(used_names) > 30
    # A known name that ends with a dot is a prefix.
    assert [name for name in used_names - known_names if name.rpartition(".")[0] + "." not in known_names] == []


@pytest.fixture
def prometheus(tmp_path):
    with Prometheus(tmp_path) as server:
        yield server


def wait_for_demo_traffic(prometheus, jaeger):
    for query in get_queries("promql", "expr"):
        wait_until(lambda query=query: any(value > 0 for value in prometheus.query_values(query)), 120)
    for run_name in ("slow request", "stuck request"):
        tags = {"lanetrace.progress.run_name": run_name, "lanetrace.progress.call": "execute_tool phone_hotel"}
        wait_until(lambda tags=tags: jaeger.find_traces("travel-desk", **tags), 60)
    wait_until(lambda: jaeger.find_traces("travel-desk", **{"lanetrace.run.end_reason": "empty"}), 60)


def test_demo_traffic_reaches_all_backends_and_every_promql_query_has_data(tmp_path, prometheus):
    with Jaeger(tmp_path) as jaeger, GrpcReceiver() as tempo_substitute:
        overrides = [
            f"exporters::otlp_grpc/jaeger::endpoint={jaeger.grpc_address}",
            f"exporters::otlp_grpc/tempo::endpoint=127.0.0.1:{tempo_substitute.port}",
            f"exporters::otlp_http/prometheus::endpoint={prometheus.api_url}/otlp",
        ]
        with Collector(tmp_path, ["demo.yaml"], overrides) as collector:
            env = {**os.environ, **COMPOSE_SERVICES["agent"]["environment"]}
            env["OTEL_EXPORTER_OTLP_ENDPOINT"] = collector.http_address
            with subprocess.Popen([sys.executable, ROOT / "stack/traffic.py"], env=env) as traffic_process:
                try:
                    wait_for_demo_traffic(prometheus, jaeger)
                finally:
                    traffic_process.terminate()
            wait_until(lambda: len(jaeger.find_traces("travel-desk", **{"lanetrace.run.end_reason": "abandoned"})) >= 2)
            wait_until(lambda: jaeger.count_spans("travel-desk") == len(tempo_substitute.all_spans))
    end_reasons = {root.attributes["lanetrace.run.end_reason"] for root in tempo_substitute.roots}
    assert end_reasons >= {"answered", "paused", "raised", "empty", "abandoned"}
    assert "evaluate helpful" in {span.name for span in tempo_substitute.spans}

    trace_ids = {root.trace_id for root in tempo_substitute.roots}
    for query in (target["expr"] for target in TARGETS if target.get("exemplar")):
        exemplars = prometheus.get_data("query_exemplars", query=substitute_variables(query))[0]["exemplars"]
        assert exemplars[0]["labels"]["trace_id"] in trace_ids, query
