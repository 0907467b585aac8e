"""Real gunicorn, uvicorn and Celery, with default settings: no run fails or waits, and no span is lost."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from support.agents import ROOT
from support.certificates import issue_certificates
from support.receivers import HttpReceiver, wait_until


class Host:
    """Serves support/hosted.py on a socket that the test opened."""

    def __init__(self, directory, receiver):
        self.directory = directory
        self.receiver = receiver
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.fd = self.listener.fileno()
        self.env = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join([str(ROOT / "tests"), os.environ.get("PYTHONPATH", "")]),
            "HOME": str(directory),
            "HOSTED_DIRECTORY": str(directory),
            "OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url,
            "OTEL_EXPORTER_OTLP_PROTOCOL": receiver.protocol,
        }

    @contextlib.contextmanager
    def run_server(self, command):
        with self.listener, (self.directory / "log").open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", *command.split()],
                stdout=log,
                stderr=log,
                cwd=self.directory,
                env=self.env,
                pass_fds=[self.fd],
                start_new_session=True,
            )
            try:
                yield
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(self.process.pid, signal.SIGKILL)
                self.process.wait()
                print((self.directory / "log").read_text())

    def get_status(self, path="/run"):
        return requests.get(f"http://127.0.0.1:{self.listener.getsockname()[1]}{path}", timeout=90).status_code

    @contextlib.contextmanager
    def block_requests(self, paths):
        """Inside the block, a request for each path is in the middle of its run."""
        (self.directory / "block").touch()
        previous_count = self.count_started_runs()
        with ThreadPoolExecutor(len(paths)) as clients:
            statuses = clients.map(self.get_status, paths)
            try:
                wait_until(lambda: self.count_started_runs() == previous_count + len(paths), 90)
                yield
            finally:
                (self.directory / "block").unlink()
            assert list(statuses) == [200] * len(paths)

    def count_started_runs(self):
        return len(list(self.directory.glob("entered-*")))

    def stop_and_assert_runs(self, run_count):
        if self.process.poll() is None:
            self.process.terminate()
        self.process.wait(90)
        spans = self.receiver.spans
        assert len({span.span_id for span in spans}) == len(spans) == 4 * run_count
        assert "Traceback" not in (self.directory / "log").read_text()


@pytest.fixture
def host(tmp_path, receiver):
    return Host(tmp_path, receiver)


@pytest.mark.parametrize("preload", ["", "--preload"])
@pytest.mark.parametrize("worker", ["sync", "gthread", "gevent"])
def test_recycled_gunicorn_workers_lose_no_span(host, worker, preload):
    with host.run_server(
        f"gunicorn -b fd://{host.fd} -k {worker} -t 120 {preload} --max-requests 3 support.hosted:wsgi_app"
    ):
        assert [host.get_status() for _ in range(5)] == [200] * 5
        host.stop_and_assert_runs(5)


@pytest.mark.parametrize("warm_up", ["", "1"], ids=["cold", "a run before the fork"])
def test_concurrent_first_runs_when_gevent_patches_after_import(host, warm_up):
    host.env["HOSTED_WARM_UP"] = warm_up
    with host.run_server(f"gunicorn -b fd://{host.fd} -k gevent -t 120 --preload support.hosted:wsgi_app"):
        host.get_status("/ready")
        with host.block_requests(["/run"] * 8):
            pass
        host.stop_and_assert_runs(8 + bool(warm_up))


def test_tls_when_gevent_patches_after_import(tmp_path):
    files = issue_certificates(tmp_path)
    with HttpReceiver(tls=files) as receiver:
        host = Host(tmp_path, receiver)
        for setting, name in (("CERTIFICATE", "ca"), ("CLIENT_CERTIFICATE", "client"), ("CLIENT_KEY", "client_key")):
            host.env[f"OTEL_EXPORTER_OTLP_{setting}"] = str(files[name])
        with host.run_server(f"gunicorn -b fd://{host.fd} -k gevent -t 120 --preload support.hosted:wsgi_app"):
            assert host.get_status() == 200
            host.stop_and_assert_runs(1)


@pytest.mark.parametrize(
    "server",
    ["uvicorn --fd {}", "uvicorn --workers 2 --timeout-worker-healthcheck 120 --fd {}"],
    ids=["one", "workers"],
)
def test_uvicorn_delivers_spans_before_it_terminates_by_signal(host, server):
    host.receiver.response_delay_seconds = 0.3  # longer than uvicorn would otherwise live
    with host.run_server(f"{server.format(host.fd)} support.hosted:asgi_app"):
        with host.block_requests(["/run", "/run-sync", "/run", "/run-sync", "/run"]):
            host.process.terminate()
            wait_until(lambda: "Waiting for connections" in (host.directory / "log").read_text(), 90)
        host.process.wait(90)
        host.stop_and_assert_runs(5)


@pytest.mark.parametrize(
    "server",
    ["uvicorn --fd {} support.hosted:asgi_app", "gunicorn -b fd://{} -k gevent -t 120 support.hosted:wsgi_app"],
)
def test_no_request_waits_for_a_hung_receiver(host, server):
    host.receiver.hang()
    host.env["OTEL_EXPORTER_OTLP_TIMEOUT"] = "600000"
    with host.run_server(server.format(host.fd)):
        assert host.get_status() == 200
        wait_until(lambda: host.receiver.attempts)
        assert [host.get_status() for _ in range(10)] == [200] * 10
        host.receiver.resume()
        wait_until(lambda: len(host.receiver.spans) == 44)


def test_recycled_celery_children_lose_no_span(host):
    (host.directory / "broker").mkdir()
    enqueue_code = "from support import hosted; [hosted.run_task.delay(n % 2) for n in range(6)]"
    subprocess.run([sys.executable, "-c", enqueue_code], env=host.env, cwd=host.directory, check=True)
    with host.run_server(
        "celery -A support.hosted:celery_app worker -c 2 --max-tasks-per-child 1 -l info --without-mingle"
    ):
        wait_until(lambda: (host.directory / "log").read_text().count("succeeded") == 6, 120)
        host.stop_and_assert_runs(6)
