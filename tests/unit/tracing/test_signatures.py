"""The middleware, `instrument` and `score` each declare the options as keyword parameters."""

import inspect

import pytest

from lanetrace_otel import LaneTraceMiddleware, instrument, score


def get_keyword_parameters(function):
    parameters = inspect.signature(function).parameters.values()
    return [parameter for parameter in parameters if parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD)]


@pytest.mark.parametrize(("function", "extra_names"), [(instrument, ()), (score, ("comment",))])
def test_keyword_parameters_match_middleware_in_name_order_type_and_default(function, extra_names):
    expected_parameters = get_keyword_parameters(LaneTraceMiddleware)
    assert "url" in [parameter.name for parameter in expected_parameters]
    parameters = [parameter for parameter in get_keyword_parameters(function) if parameter.name not in extra_names]
    assert parameters == expected_parameters
