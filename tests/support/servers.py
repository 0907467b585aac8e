"""Real servers on loopback ports. A server that cannot be installed fails the test; none is skipped."""

import contextlib
import functools
import json
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import requests
import yaml

from support.agents import ROOT
from support.receivers import wait_until

SERVERS_DIRECTORY = ROOT / "tests/e2e/servers"
COMPOSE_SERVICES = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]


@functools.cache
def get_tool_path(name):
    """Installs the tool on first use. install.sh lists the names."""
    command = [SERVERS_DIRECTORY / "install.sh", name]
    return Path(subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip())


def find_free_addresses(count):
    return [f"127.0.0.1:{_reserve_port()}" for _ in range(count)]


def _reserve_port():
    """Leaves a port in TIME_WAIT, so that the kernel assigns it to nobody else, and a server can still bind to it."""
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()
        return listener.getsockname()[1]


class Server:
    def __init__(self, directory, name, arguments, readiness_url, env=None):
        self._command = [get_tool_path(name), *arguments]
        self._readiness_url = readiness_url
        self._env = env
        self.log_path = directory / f"{name}.log"

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *exception_info):
        self.kill()

    def start(self):
        with self.log_path.open("a") as log_file:
            self._process = subprocess.Popen(self._command, stdout=log_file, stderr=log_file, env=self._env)
        wait_until(self._is_ready, 60)

    def stop(self):
        self._process.terminate()
        self._process.wait(60)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def _is_ready(self):
        assert self._process.poll() is None, self.log_path.read_text()
        with contextlib.suppress(requests.ConnectionError):
            return requests.get(self._readiness_url, timeout=30).status_code < 500


class Jaeger(Server):
    """`storage` is "badger", which keeps the spans across a restart, or "memory"."""

    def __init__(self, directory, storage="badger"):
        self.grpc_address, self.http_address, self.query_address, query_grpc_address = find_free_addresses(4)
        self.query_url = f"http://{self.query_address}"
        env = {
            "GRPC_ADDRESS": self.grpc_address,
            "HTTP_ADDRESS": self.http_address,
            "QUERY_ADDRESS": self.query_address,
            "QUERY_GRPC_ADDRESS": query_grpc_address,
            "STORAGE": storage,
            "DATA_DIRECTORY": str(directory),
            "OTEL_TRACES_SAMPLER": "always_off",  # Otherwise Jaeger sends traces of its queries to the default port.
        }
        arguments = ["--config", SERVERS_DIRECTORY / "jaeger/config.yaml"]
        super().__init__(directory, "jaeger", arguments, f"http://{self.http_address}", env)

    def find_traces(self, service, **tags):
        """In Jaeger's JSON format, with each span's `tags` converted to a dict."""
        parameters = {"service": service, "limit": 5000, "tags": json.dumps(tags)}
        traces = requests.get(f"{self.query_url}/api/traces", parameters, timeout=30).json()["data"] or []
        for trace in traces:
            for span in trace["spans"]:
                span["tags"] = {tag["key"]: tag["value"] for tag in span["tags"]}
        return traces

    def count_spans(self, service):
        return sum(len(trace["spans"]) for trace in self.find_traces(service))


class Collector(Server):
    """Runs files of collector-config/, or absolute paths, on free ports and without its own metrics port.

    Each of `overrides` has the form `path::to::key=YAML value`.
    """

    def __init__(self, directory, config_files, overrides=(), env=None):
        self.grpc_address, self.http_address = find_free_addresses(2)
        settings = [
            f"receivers::otlp::protocols::grpc::endpoint={self.grpc_address}",
            f"receivers::otlp::protocols::http::endpoint={self.http_address}",
            "service::telemetry::metrics::level=none",
            *overrides,
        ]
        arguments = [f"--config={ROOT / 'collector-config' / name}" for name in config_files]
        arguments += [f"--config=yaml:{setting.replace('=', ': ', 1)}" for setting in settings]
        super().__init__(directory, "collector", arguments, f"http://{self.http_address}", env or {})


class Prometheus(Server):
    """Has the demo stack's flags and configuration, with a shorter `evaluation_interval`."""

    def __init__(self, directory, excluded_flag=None):
        (address,) = find_free_addresses(1)
        self.api_url = f"http://{address}/api/v1"
        config = yaml.safe_load((ROOT / "stack/prometheus.yaml").read_text())
        config["global"]["evaluation_interval"] = "1s"
        config_path = directory / "prometheus.yaml"
        config_path.write_text(yaml.dump(config))
        stack_flags = COMPOSE_SERVICES["prometheus"]["command"]
        flags = [flag for flag in stack_flags if "=/" not in flag and flag != excluded_flag]
        flags += [f"--config.file={config_path}", f"--storage.tsdb.path={directory / 'tsdb'}"]
        flags += [f"--web.listen-address={address}"]
        super().__init__(directory, "prometheus", flags, f"http://{address}/-/ready")

    def load_rules(self):
        """Call it after pushing history: once a rule has written a sample, Prometheus rejects hours-old samples."""
        shutil.copy(ROOT / "stack/alerts.yaml", self.log_path.parent)
        self._process.send_signal(signal.SIGHUP)

    def get_data(self, path, **parameters):
        response = requests.get(f"{self.api_url}/{path}", parameters, timeout=30)
        assert response.ok, (parameters, response.text)
        return response.json()["data"]

    def query_values(self, query, **parameters):
        return [float(series["value"][1]) for series in self.get_data("query", query=query, **parameters)["result"]]
