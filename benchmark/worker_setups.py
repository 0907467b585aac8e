"""How a worker installs each kind of tracer."""

import importlib
import logging
import os
from pathlib import Path

import floor
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

OUTPUT_FILE = Path(os.environ["BENCHMARK_DIRECTORY"], f"spans-{os.getpid()}.jsonl")


def build_sdk_provider():
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return provider


class UntracedSetup:
    def __init__(self, argument):
        pass

    def prepare(self, workload, recorded_request_path):
        """Called before the first run of each workload."""

    def build_middleware(self):
        return []

    def end_paced_run(self):
        """Called after each run when the runs are a second apart."""

    def flush(self, run_count):
        """Exports the spans of the last `run_count` runs."""


class PeerSetup(UntracedSetup):
    def __init__(self, instrumentor_path):
        # One peer exceeds the SDK's limit on attributes, which logs a warning for each span.
        logging.getLogger("opentelemetry.attributes").setLevel(logging.ERROR)
        self._provider = build_sdk_provider()
        module_name, _, class_name = instrumentor_path.partition(":")
        getattr(importlib.import_module(module_name), class_name)().instrument(tracer_provider=self._provider)

    def flush(self, run_count):
        assert self._provider.force_flush()


class FloorSetup(UntracedSetup):
    def __init__(self, argument):
        floor.register_no_op_handler()
        self._replayer = None
        self._sent_run_count = 0

    def prepare(self, workload, recorded_request_path):
        self._replayer = floor.SpanReplayer(recorded_request_path)

    def end_paced_run(self):
        # Like the built-in exporter, which sends each run when it ends.
        self._replayer.send_runs(1)
        self._sent_run_count += 1

    def flush(self, run_count):
        if run_count > self._sent_run_count:
            self._replayer.send_runs(run_count - self._sent_run_count)
        self._sent_run_count = 0


class LanetraceSetup(UntracedSetup):
    """`mode` is middleware, provider, grpc, instrument, or other-agent (traced, while the measured agent is not)."""

    def __init__(self, mode):
        self._library = importlib.import_module("lanetrace_otel")
        self._mode = mode
        self._provider = build_sdk_provider() if mode == "provider" else None
        self._options = {}
        self._uses_middleware = False

    def prepare(self, workload, recorded_request_path):
        self._options = {}
        if self._provider:
            self._options["tracer_provider"] = self._provider
        if self._mode == "grpc":
            self._options |= {"url": os.environ["BENCHMARK_GRPC_URL"], "protocol": "grpc"}
        if workload.uses_full_limits:
            self._options["limits"] = self._library.Limits.full()
        if workload.uses_output_file:
            self._options["output_file"] = OUTPUT_FILE
        uses_instrument = self._mode == "instrument" or workload.requires_instrument
        self._uses_middleware = not uses_instrument and self._mode != "other-agent"
        self._library.uninstrument()
        if self._mode == "other-agent":
            self._other_agent_middleware = self._library.LaneTraceMiddleware()
        elif uses_instrument:
            self._library.instrument(**self._options)

    def build_middleware(self):
        return [self._library.LaneTraceMiddleware(**self._options)] if self._uses_middleware else []

    def flush(self, run_count):
        assert self._provider.force_flush() if self._provider else self._library.flush(60)


SETUPS = {"untraced": UntracedSetup, "peer": PeerSetup, "floor": FloorSetup, "lanetrace": LanetraceSetup}
