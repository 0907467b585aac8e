"""The tracers and the settings that the benchmark compares. Each runs in a worker process of its own."""

from dataclasses import dataclass, field

from environments import BASELINE_COMMIT, CHECKOUT

_CAPTURE_CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_BASELINE = f"git+{CHECKOUT.as_uri()}@{BASELINE_COMMIT}"
_OFFICIAL_PACKAGE = "opentelemetry-instrumentation-genai-langchain"
_OFFICIAL_INSTRUMENTOR = "opentelemetry.instrumentation.genai.langchain:LangChainInstrumentor"


@dataclass(frozen=True)
class Tracer:
    """`setup` selects a class in worker_setups.py, and `argument` is passed to it.

    `requirement` is what the worker's environment installs; `None` is the checkout.
    """

    name: str
    setup: str
    argument: str | None = None
    requirement: str | None = None
    variables: dict = field(default_factory=dict)
    exports_spans: bool = True


def _build_peer(name, package, instrumentor):
    return Tracer(name, "peer", instrumentor, package, {_CAPTURE_CONTENT: "SPAN_ONLY"})


UNTRACED = Tracer("untraced", "untraced", exports_spans=False)
OURS = Tracer("ours", "lanetrace", "middleware")
FLOOR = Tracer("floor", "floor")
BASELINE = Tracer("0.2.0", "lanetrace", "middleware", _BASELINE)
OFFICIAL = _build_peer("Official", _OFFICIAL_PACKAGE, _OFFICIAL_INSTRUMENTOR)
PEERS = (
    OFFICIAL,
    _build_peer(
        "OpenInference",
        "openinference-instrumentation-langchain",
        "openinference.instrumentation.langchain:LangChainInstrumentor",
    ),
    _build_peer(
        "Traceloop",
        "opentelemetry-instrumentation-langchain",
        "opentelemetry.instrumentation.langchain:LangchainInstrumentor",
    ),
)

# These run only the main workloads.
BASELINE_SETTINGS = (
    Tracer("provider", "lanetrace", "provider"),
    Tracer("0.2.0-provider", "lanetrace", "provider", _BASELINE),
    Tracer("other-agent", "lanetrace", "other-agent", exports_spans=False),
    Tracer("0.2.0-other-agent", "lanetrace", "other-agent", _BASELINE, exports_spans=False),
)
OTHER_SETTINGS = (
    Tracer("noise", "untraced", exports_spans=False),
    Tracer("content-off", "lanetrace", "middleware", variables={_CAPTURE_CONTENT: "NO_CONTENT"}),
    Tracer("Official-content-off", "peer", _OFFICIAL_INSTRUMENTOR, _OFFICIAL_PACKAGE),
    Tracer(
        "unsampled", "lanetrace", "middleware", variables={"OTEL_TRACES_SAMPLER": "always_off"}, exports_spans=False
    ),
    Tracer("instrument", "lanetrace", "instrument"),
    Tracer("gRPC", "lanetrace", "grpc"),
    Tracer("metrics", "lanetrace", "middleware", variables={"OTEL_METRICS_EXPORTER": "otlp"}),
)

TRACERS = {
    tracer.name: tracer for tracer in (UNTRACED, OURS, *PEERS, FLOOR, BASELINE, *BASELINE_SETTINGS, *OTHER_SETTINGS)
}
