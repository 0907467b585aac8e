"""Metrics by the names of the GenAI conventions v0.1.0, plus cost and what is still open."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence, Sized
from typing import NamedTuple

from opentelemetry import metrics
from opentelemetry.context import Context
from opentelemetry.metrics import CallbackOptions, MeterProvider, Observation

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._providers import UsageReport
from lanetrace_otel._runtime import get_runtime

OTHER_VALUE = "_OTHER"
MAX_LABEL_VALUES = 200

_CALL_SECONDS = [0.01 * 2**power for power in range(14)]
_RUN_SECONDS = [*(0.1 * 2**power for power in range(13)), 900, 1800, 3600, 7200, 14400, 43200, 86400]
_TOKEN_COUNTS = [4**power for power in range(14)]
_INFERENCE = "gen_ai.client.inference"

type Labels = Mapping[str, str | None]  # None stands for an unknown value


class _OpenCall(NamedTuple):
    agent_name: str
    start_time: int
    children: Sized


class Metrics:
    """The instruments of one meter provider."""

    def __init__(self, provider: MeterProvider) -> None:
        meter = provider.get_meter(names.SCOPE, schema_url=names.SCHEMA_URL)

        def create_histogram(name: str, unit: str, bounds: Sequence[float]) -> metrics.Histogram:
            return meter.create_histogram(name, unit, explicit_bucket_boundaries_advisory=bounds)

        def create_token_counter(kind: str) -> metrics.Counter:
            return meter.create_counter(f"{_INFERENCE}.usage.{kind}", "{token}")

        self._run_duration = create_histogram("gen_ai.invoke_agent.duration", "s", _RUN_SECONDS)
        self._tool_duration = create_histogram("gen_ai.execute_tool.duration", "s", _CALL_SECONDS)
        self._model_duration = create_histogram(f"{_INFERENCE}.duration", "s", _CALL_SECONDS)
        self._time_to_first_chunk = create_histogram(f"{_INFERENCE}.time_to_first_chunk", "s", _CALL_SECONDS)
        self._call_input_tokens = create_histogram(f"{_INFERENCE}.operation.input_tokens", "{token}", _TOKEN_COUNTS)
        self._call_output_tokens = create_histogram(f"{_INFERENCE}.operation.output_tokens", "{token}", _TOKEN_COUNTS)
        self._input_tokens = create_token_counter("input_tokens")
        self._output_tokens = create_token_counter("output_tokens")
        self._cache_read_tokens = create_token_counter("cache_read.input_tokens")
        self._cache_write_tokens = create_token_counter("cache_write.input_tokens")
        self._reasoning_tokens = create_token_counter("reasoning.output_tokens")
        self._cost = meter.create_counter("lanetrace.cost", "{USD}")
        self._label_values: defaultdict[str, set[str]] = defaultdict(set)
        self._open_runs: dict[Hashable, str] = {}  # the agent name of each
        self._open_calls: dict[Hashable, _OpenCall] = {}
        self.measurement_count = 0
        meter.create_observable_gauge("lanetrace.runs.active", [self._observe_active_runs], "{run}")
        meter.create_observable_gauge("lanetrace.calls.oldest_age", [self._observe_oldest_calls], "s")

    @property
    def has_open_operations(self) -> bool:
        return bool(self._open_runs or self._open_calls)

    def add_open_run(self, key: Hashable, agent_name: str) -> None:
        self._open_runs[key] = self._limit_value(names.AGENT_NAME, agent_name or OTHER_VALUE)

    def add_open_call(self, key: Hashable, agent_name: str | None, start_time: int, children: Sized) -> None:
        """`children` is the live collection of the operations inside the call."""
        agent_name = self._limit_value(names.AGENT_NAME, agent_name or OTHER_VALUE)
        self._open_calls[key] = _OpenCall(agent_name, start_time, children)

    def remove_open_operation(self, key: Hashable) -> None:
        self._open_runs.pop(key, None)
        self._open_calls.pop(key, None)

    def record_run(self, labels: Labels, seconds: float, exemplar: Context) -> None:
        self.measurement_count += 1
        self._run_duration.record(seconds, self._limit_labels(labels), exemplar)

    def record_tool_call(self, labels: Labels, seconds: float, exemplar: Context) -> None:
        self.measurement_count += 1
        self._tool_duration.record(seconds, self._limit_labels(labels), exemplar)

    def record_model_call(
        self,
        labels: Labels,
        report: UsageReport | None,
        seconds: float,
        seconds_to_first_chunk: float | None,
        exemplar: Context,
    ) -> None:
        self.measurement_count += 1
        usage = report.usage if report else None
        call_labels = self._limit_labels({**labels, names.RESPONSE_MODEL: report.model if report else None})
        self._model_duration.record(seconds, call_labels, exemplar)
        self._call_input_tokens.record(usage.input if usage else 0, call_labels, exemplar)
        self._call_output_tokens.record(usage.output if usage else 0, call_labels, exemplar)
        model_labels = {key: value for key, value in call_labels.items() if key != names.ERROR_TYPE}
        if seconds_to_first_chunk is not None:
            self._time_to_first_chunk.record(seconds_to_first_chunk, model_labels, exemplar)
        if report is None or usage is None:
            return
        modality_labels = {**model_labels, names.TOKEN_MODALITY: "unknown"}
        for counter, amount, attributes in (
            (self._input_tokens, usage.input, modality_labels),
            (self._output_tokens, usage.output, modality_labels),
            (self._cache_read_tokens, usage.cache_read, modality_labels),
            (self._cache_write_tokens, usage.cache_write, modality_labels),
            (self._reasoning_tokens, usage.reasoning, model_labels),
            (self._cost, report.cost, model_labels),
        ):
            if amount:
                counter.add(amount, attributes, exemplar)

    def _observe_active_runs(self, options: CallbackOptions) -> list[Observation]:
        return self._build_observations(Counter(self._open_runs.copy().values()))

    def _observe_oldest_calls(self, options: CallbackOptions) -> list[Observation]:
        now = get_runtime().clock()
        ages: dict[str, float] = {}
        for call in self._open_calls.copy().values():
            # A call with another inside it, such as a handoff to a busy sub-agent, is not the one that is waiting.
            if not call.children:
                ages.setdefault(call.agent_name, (now - call.start_time) / 1e9)
        return self._build_observations(ages)

    def _build_observations(self, values: Mapping[str, float]) -> list[Observation]:
        """An agent with nothing open reports zero. If it reported nothing, a backend would keep its last value."""
        agent_names = {*self._label_values[names.AGENT_NAME], *values}
        if len(agent_names) >= MAX_LABEL_VALUES:
            agent_names.add(OTHER_VALUE)
        return [Observation(values.get(name, 0), {names.AGENT_NAME: name}) for name in agent_names]

    def _limit_labels(self, labels: Labels) -> dict[str, str]:
        return {key: self._limit_value(key, value) for key, value in labels.items() if value is not None}

    def _limit_value(self, key: str, value: str) -> str:
        """Each label keeps the first `MAX_LABEL_VALUES` values that it takes."""
        known_values = self._label_values[key]
        if len(known_values) < MAX_LABEL_VALUES:
            known_values.add(value)
        return value if value in known_values else OTHER_VALUE
