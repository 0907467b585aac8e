"""Takes samples from the workers, and reduces them to what each tracer adds to a run."""

import contextlib
import random
import statistics
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from sink import Sink
from tracers import FLOOR, OTHER_SETTINGS, OURS, PEERS, UNTRACED
from worker_process import EXPORT_AT_FLUSH, WorkerProcess

# To save time, the other settings, slow peers and long workloads get at most this many samples.
_REDUCED_ROUND_COUNT = 3
# A peer is slow if it adds more than this multiple of the fastest peer's CPU.
_SLOW_PEER_FACTOR = 1.75


@dataclass(frozen=True)
class Cost:
    """Of one run. For the untraced worker it is the run itself, and for the others what they add to it."""

    cpu_ms: float
    latency_ms: float = 0.0
    kilobytes: float = 0.0


@dataclass(frozen=True)
class _Sample:
    cost: Cost
    reference_ms: float  # The reference worker's CPU time for a run, just before and after the sample.


class Benchmark(contextlib.ExitStack):
    def __init__(self, environments):
        super().__init__()
        self._environments = environments
        self._sink = self.enter_context(Sink())
        self._directory = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self._workers = {}
        self._reference_worker = None

    def compare(self, workload, tracers, round_count, run_count):
        """Returns a `Cost` for each tracer's name.

        A shared machine changes speed for seconds at a time. So an untraced reference worker runs between the samples,
        and each sample is scaled from the speed around it to the speed of the machine's quiet periods.
        """
        self._reference_worker = self._reference_worker or self.enter_context(self._start_worker(UNTRACED))
        for tracer in tracers:
            if tracer.name not in self._workers:
                self._workers[tracer.name] = self.enter_context(self._start_worker(tracer))
        workers = [self._workers[tracer.name] for tracer in tracers]
        self._prepare_workers([*workers, self._reference_worker], workload.key)

        samples = {tracer.name: [] for tracer in tracers}
        reference_run_count = max(1, run_count // 3)
        reference_times = [self._take_sample(self._reference_worker, reference_run_count).cpu_ms]
        for round_index in range(round_count):
            if round_index == _REDUCED_ROUND_COUNT:
                if workload.is_long:
                    break
                finished_names = _find_slow_peers(_compute_costs(samples, reference_times))
                finished_names |= {tracer.name for tracer in OTHER_SETTINGS}
                workers = [worker for worker in workers if worker.tracer.name not in finished_names]
            for worker in random.sample(workers, len(workers)):
                cost = self._take_sample(worker, run_count)
                reference_times.append(self._take_sample(self._reference_worker, reference_run_count).cpu_ms)
                samples[worker.tracer.name].append(_Sample(cost, statistics.mean(reference_times[-2:])))
        return _compute_costs(samples, reference_times)

    def compare_paced(self, workload, tracers, round_count, run_count):
        """Like `compare`, at one run a second, with each tracer's default export schedule and without scaling."""
        samples = {tracer.name: [] for tracer in tracers}
        with contextlib.ExitStack() as exit_stack:
            workers = [exit_stack.enter_context(self._start_worker(tracer, schedule={})) for tracer in tracers]
            self._prepare_workers(workers, workload.key)
            for _ in range(round_count):
                # The workers share each second, in time slots that do not overlap.
                start_time = time.monotonic() + 0.1
                for slot_index, worker in enumerate(random.sample(workers, len(workers))):
                    slot_time = start_time + slot_index / len(workers)
                    worker.send_command("measure_paced", run_count=run_count, start_time=slot_time)
                for worker in workers:
                    samples[worker.tracer.name].append(worker.read_result()["cpu_ms"])
        return _subtract_untraced({name: Cost(statistics.median(values)) for name, values in samples.items()})

    def measure_startup(self, tracer, round_count, concurrent_run_count):
        """Returns the milliseconds and megabytes of first use, and the megabytes of concurrent runs."""
        samples = []
        for _ in range(round_count):
            with self._start_worker(tracer) as worker:
                samples.append(worker.call("measure_startup", concurrent_run_count=concurrent_run_count))
        return [min(column) for column in zip(*samples, strict=True)]

    def _start_worker(self, tracer, schedule=EXPORT_AT_FLUSH):
        variables = {
            **schedule,
            "OTEL_EXPORTER_OTLP_ENDPOINT": self._sink.http_url,
            "BENCHMARK_GRPC_URL": self._sink.grpc_url,
            "BENCHMARK_DIRECTORY": str(self._directory),
        }
        return WorkerProcess(tracer, self._environments.get_interpreter(tracer.requirement), variables)

    def _prepare_workers(self, workers, workload_key):
        """The floor comes last, because it replays the spans of our first run."""
        request_path = self._directory / "request.bin"
        for worker in sorted(workers, key=lambda worker: worker.tracer is FLOOR):
            self._sink.take_bodies()
            worker.call("prepare", workload_key=workload_key, recorded_request_path=str(request_path))
            worker.call("freeze_heap")
            if worker.tracer is OURS:
                request_path.write_bytes(self._sink.take_bodies())

    def _take_sample(self, worker, run_count):
        self._sink.take_bodies()
        result = worker.call("measure", run_count=run_count)
        byte_count = len(self._sink.take_bodies()) + result["file_bytes"]
        if bool(byte_count) != worker.tracer.exports_spans:
            raise RuntimeError(f"The worker for {worker.tracer.name} unexpectedly exported {byte_count} bytes")
        return Cost(result["cpu_ms"], result["latency_ms"], byte_count / 1000 / run_count)


def _compute_costs(samples, reference_times):
    quiet_ms = sorted(reference_times)[len(reference_times) // 4]
    return _subtract_untraced(
        {
            name: Cost(
                statistics.median(s.cost.cpu_ms * quiet_ms / s.reference_ms for s in tracer_samples),
                statistics.median(s.cost.latency_ms * quiet_ms / s.reference_ms for s in tracer_samples),
                statistics.median(s.cost.kilobytes for s in tracer_samples),
            )
            for name, tracer_samples in samples.items()
        }
    )


def _subtract_untraced(costs):
    untraced = costs[UNTRACED.name]
    added = {
        name: Cost(cost.cpu_ms - untraced.cpu_ms, cost.latency_ms - untraced.latency_ms, cost.kilobytes)
        for name, cost in costs.items()
    }
    return added | {UNTRACED.name: untraced}


def _find_slow_peers(costs):
    peer_times = {peer.name: costs[peer.name].cpu_ms for peer in PEERS if peer.name in costs}
    fastest_ms = min(peer_times.values(), default=0)
    return {name for name, cpu_ms in peer_times.items() if cpu_ms > _SLOW_PEER_FACTOR * fastest_ms > 0}
