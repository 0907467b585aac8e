"""The provider table, for the clients that are installed from requirements.txt."""

import pytest

from support import provider_table


@pytest.mark.parametrize(("case", "streamed"), provider_table.get_test_parameters(dev_clients=False))
@pytest.mark.parametrize("asynchronous", [False, True], ids=["sync", "async"])
def test_span_matches_provider_response(case, streamed, asynchronous, traced, monkeypatch):
    provider_table.check_case(case, streamed, asynchronous, traced, monkeypatch)
