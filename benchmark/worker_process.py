"""The benchmark's handle on a process that runs worker.py."""

import json
import os
import subprocess
from pathlib import Path

# Every tracer keeps a sample's spans until the flush, so that the agent's latency is measured without export.
EXPORT_AT_FLUSH = {
    "OTEL_BSP_SCHEDULE_DELAY": "3600000",
    "OTEL_BSP_MAX_QUEUE_SIZE": "65536",
    "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "512",
    "OTEL_METRIC_EXPORT_INTERVAL": "3600000",
}
_EXCLUDED_VARIABLE_PREFIXES = ("OTEL_", "LANETRACE_", "LANGSMITH_", "LANGCHAIN_", "PYTHON")


class WorkerProcess:
    def __init__(self, tracer, interpreter, variables):
        self.tracer = tracer
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(_EXCLUDED_VARIABLE_PREFIXES)
        }
        self._process = subprocess.Popen(
            [interpreter, Path(__file__).with_name("worker.py"), json.dumps([tracer.setup, tracer.argument])],
            env={**inherited, "PYTHONHASHSEED": "0", **variables, **tracer.variables},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *exception_info):
        # Everything was flushed, so an orderly exit would only take time.
        self._process.kill()
        self._process.communicate()

    def send_command(self, method_name, **arguments):
        print(json.dumps([method_name, arguments]), file=self._process.stdin, flush=True)

    def read_result(self):
        line = self._process.stdout.readline()
        if not line:
            raise RuntimeError(f"The worker for {self.tracer.name} exited with status {self._process.wait()}")
        return json.loads(line)

    def call(self, method_name, **arguments):
        self.send_command(method_name, **arguments)
        return self.read_result()
