"""`AttemptCounter` and `RepeatCounter`."""

import pytest

from lanetrace_otel._tracing.counters import MAX_DISTINCT_CALLS, AttemptCounter, RepeatCounter


def count_call(counter, arguments, *, name="weather", call_id=None, is_retry=False):
    return counter.count_call(name, arguments, call_id, is_retry=is_retry)


def test_attempt_number_increases_after_each_failure():
    counter = AttemptCounter()
    for expected_attempt in (1, 2, 3):
        assert counter.start_attempt("key") == expected_attempt
        counter.record_failure("key", expected_attempt)


def test_failure_applies_only_to_next_attempt_with_same_key():
    counter = AttemptCounter()
    counter.record_failure("key", 1)
    assert [counter.start_attempt(key) for key in ("other", "key", "key")] == [1, 2, 1]


def test_repeat_count_ignores_key_order():
    counter = RepeatCounter()
    assert count_call(counter, {"city": "Oslo", "days": [{"from": 1, "to": None}]}) == 1
    assert count_call(counter, {"days": [{"to": None, "from": 1}], "city": "Oslo"}) == 2


def test_repeat_count_is_separate_for_each_tool():
    counter = RepeatCounter()
    assert [count_call(counter, {}, name=name) for name in ("weather", "fetch", "weather")] == [1, 1, 2]


@pytest.mark.parametrize(
    ("first_value", "second_value"),
    [("a", "b"), (-1, -2), (1, True), (1, "1"), (None, "None"), (1, ["1"]), ([1, 2], [2, 1])],
)
def test_different_arguments_are_not_repeats(first_value, second_value):
    counter = RepeatCounter()
    assert [count_call(counter, {"value": value}) for value in (first_value, second_value)] == [1, 1]


@pytest.mark.parametrize(
    ("first_id", "second_id", "is_retry", "expected_count"),
    [("1", "1", True, 1), ("1", "1", False, 2), ("1", "2", True, 2), (None, None, True, 2)],
)
def test_only_retry_of_latest_call_id_is_not_counted(first_id, second_id, is_retry, expected_count):
    counter = RepeatCounter()
    count_call(counter, {}, call_id=first_id)
    assert count_call(counter, {}, call_id=second_id, is_retry=is_retry) == expected_count


def test_cyclic_arguments_are_not_counted():
    counter = RepeatCounter()
    arguments = {}
    arguments["self"] = arguments
    assert [count_call(counter, arguments) for _ in range(2)] == [1, 1]


def test_full_repeat_counter_counts_only_known_calls():
    counter = RepeatCounter()
    for index in range(MAX_DISTINCT_CALLS):
        count_call(counter, index)
    assert [count_call(counter, arguments) for arguments in ("new", "new", 0, 0)] == [1, 1, 2, 3]
