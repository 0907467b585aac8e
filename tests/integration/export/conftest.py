import logging

import pytest


@pytest.fixture
def get_log_lines(caplog):
    """A function that returns the lines of all loggers, from INFO up."""
    caplog.set_level(logging.INFO)
    return lambda: [f"{record.levelname} {record.getMessage()}" for record in caplog.records]
