"""What the HTTP and gRPC clients share."""

from importlib.metadata import entry_points, version

from opentelemetry import context

USER_AGENT = f"lanetrace-otel/{version('lanetrace-otel')}"
# gRPC servers accept 4 MiB by default. The margin is for the resource and the framing.
TARGET_BATCH_BYTES = 4 * 2**20 - 2**16
MAX_REQUEST_BYTES = 64 * 2**20
MAX_RESPONSE_BYTES = 4 * 2**20

_EXPORT_KEY = context.create_key("lanetrace-otel-export")
EXPORT_CONTEXT = context.Context({_EXPORT_KEY: True, "suppress_instrumentation": True})


def is_exporting() -> bool:
    """Whether the calling thread is inside an export request."""
    return bool(context.get_value(_EXPORT_KEY))


def load_credentials[T](provider_name: str, credentials_type: type[T]) -> T:
    """Call the entry point that `OTEL_PYTHON_EXPORTER_OTLP_*_CREDENTIAL_PROVIDER` names."""
    for entry_point in entry_points(group="opentelemetry_otlp_credential_provider", name=provider_name):
        if isinstance(credentials := entry_point.load()(), credentials_type):
            return credentials
    raise LookupError(f"no installed credential provider named {provider_name} returns a {credentials_type.__name__}")
