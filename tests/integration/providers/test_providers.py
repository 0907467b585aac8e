"""The provider table, for the clients that the development environment has. `make test-clients` runs the others."""

import pytest
from langchain_core.messages import AIMessage

from support import provider_table
from support.agents import build_agent


@pytest.mark.parametrize(("case", "streamed"), provider_table.get_test_parameters(dev_clients=True))
@pytest.mark.parametrize("asynchronous", [False, pytest.param(True, marks=pytest.mark.extended)], ids=["sync", "async"])
def test_span_matches_provider_response(case, streamed, asynchronous, traced, monkeypatch):
    provider_table.check_case(case, streamed, asynchronous, traced, monkeypatch)


@pytest.mark.parametrize(
    ("metadata", "reason"),
    [
        ({"finish_reason": "UNKNOWN_REASON", "normalized_finish_reason": "length"}, "length"),
        ({"finish_reason": "pause_turn", "normalized_finish_reason": "other"}, "pause_turn"),
        ({"finish_reason": "stop", "native_finish_reason": "SAFETY"}, "content_filter"),
    ],
)
def test_most_specific_finish_reason_is_recorded(traced, metadata, reason):
    build_agent(AIMessage("Hi", response_metadata=metadata)).invoke({"messages": "Hi"})
    assert traced.spans[1].attributes["gen_ai.response.finish_reasons"] == [reason]
