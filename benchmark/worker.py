"""One tracer in a long-lived process. Reads a command from each input line, and prints the result as a line of JSON."""

import asyncio
import functools
import gc
import json
import os
import re
import sys
import time
from pathlib import Path

import agents
from worker_setups import OUTPUT_FILE, SETUPS
from workloads import ADVERSARIAL_WORKLOADS, WORKLOADS


def get_peak_megabytes():
    # The peak that getrusage reports starts from that of the parent process.
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def truncate_output_file():
    """Returns the size that the file had."""
    if not OUTPUT_FILE.exists():
        return 0
    size = OUTPUT_FILE.stat().st_size
    os.truncate(OUTPUT_FILE, 0)
    return size


class Worker:
    def __init__(self, setup_name, argument):
        self._build_setup = functools.partial(SETUPS[setup_name], argument)
        self._run = None

    @functools.cached_property
    def _setup(self):
        """Built on first use, so that `measure_startup` includes the tracer's import."""
        return self._build_setup()

    def prepare(self, workload_key, recorded_request_path=None):
        """Builds the workload, and runs it once."""
        workload = (WORKLOADS | ADVERSARIAL_WORKLOADS)[workload_key]
        self._setup.prepare(workload, recorded_request_path)
        self._run = workload.build_run(self._setup.build_middleware)
        self._run()
        self._setup.flush(1)
        truncate_output_file()

    def freeze_heap(self):
        """Otherwise a full collection of LangChain's own objects would fall into an arbitrary sample."""
        gc.collect()
        gc.freeze()

    def measure(self, run_count):
        gc.collect()
        cpu_start = time.process_time()
        wall_start = time.perf_counter()
        for _ in range(run_count):
            self._run()
        wall_seconds = time.perf_counter() - wall_start  # Without export: see EXPORT_AT_FLUSH.
        self._setup.flush(run_count)
        cpu_seconds = time.process_time() - cpu_start
        return {
            "cpu_ms": cpu_seconds * 1000 / run_count,
            "latency_ms": wall_seconds * 1000 / run_count,
            "file_bytes": truncate_output_file(),
        }

    def measure_paced(self, run_count, start_time):
        """Starts one run a second from `start_time`, a value of `time.monotonic()`."""
        cpu_start = time.process_time()
        for run_index in range(run_count):
            time.sleep(max(0, start_time + run_index - time.monotonic()))
            self._run()
            self._setup.end_paced_run()
        time.sleep(max(0, start_time + run_count - time.monotonic()))
        self._setup.flush(run_count)
        return {"cpu_ms": (time.process_time() - cpu_start) * 1000 / run_count}

    def measure_startup(self, concurrent_run_count):
        gc.collect()
        initial_megabytes = get_peak_megabytes()
        cpu_start = time.process_time()
        self.prepare("one-tool")
        first_use_ms = (time.process_time() - cpu_start) * 1000
        first_use_megabytes = get_peak_megabytes() - initial_megabytes
        asyncio.run(agents.run_concurrently(self._setup.build_middleware, concurrent_run_count))
        self._setup.flush(concurrent_run_count)
        return [first_use_ms, first_use_megabytes, get_peak_megabytes() - initial_megabytes]


def main():
    # After the imports, all workers share one core, which leaves the others to the sink.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    worker = Worker(*json.loads(sys.argv[1]))
    for line in sys.stdin:
        method_name, arguments = json.loads(line)
        print(json.dumps(getattr(worker, method_name)(**arguments)), flush=True)


if __name__ == "__main__":
    main()
