import pytest

from lanetrace_otel._config import TracingConfig
from lanetrace_otel._tracing.scope import RunScope


@pytest.fixture
def scope(traced):
    """A `RunScope` with the default options, whose spans go to `traced`."""
    config = TracingConfig.from_options({})
    return RunScope.create(config, config.resolver.resolve_destination(), {})
