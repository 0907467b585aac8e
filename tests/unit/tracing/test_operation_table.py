"""`OperationTable`."""

import uuid

import pytest

from lanetrace_otel._tracing.operation import Operation, State
from lanetrace_otel._tracing.operation_table import OperationTable

RUN_ID = uuid.UUID(int=1)


def build_event(parent_run_id=None, run_id=RUN_ID):
    return {"run_id": run_id, "parent_run_id": parent_run_id}


def add_operations(table, *parent_run_ids):
    """Add one operation with `RUN_ID` for each of `parent_run_ids`. Only the first may be accepted."""
    operations = [Operation(None, build_event(parent_run_id)) for parent_run_id in parent_run_ids]
    assert [table.add_operation(operation) for operation in operations] == [True] + [False] * (len(operations) - 1)
    return operations


@pytest.fixture
def table():
    return OperationTable()


@pytest.mark.parametrize("id_type", [uuid.UUID, str])
def test_operation_is_popped_once_by_equal_run_id(table, id_type):
    operation = Operation(None, build_event(run_id=id_type(RUN_ID.hex)))
    event = build_event(run_id=id_type(RUN_ID.hex))
    assert table.add_operation(operation)
    assert table.pop_operation(event) is operation
    assert table.pop_operation(event) is None


def test_run_id_can_be_reused_after_its_operation_ends(table, caplog):
    for _ in range(2):
        (operation,) = add_operations(table, "parent")
        assert table.pop_operation(build_event("parent")) is operation
    assert caplog.messages == []


def test_duplicates_are_discarded_with_one_warning(table, caplog):
    operations = add_operations(table, "first", "second", "third")
    assert [operation.state for operation in operations] == [State.OPEN, State.ENDED, State.ENDED]
    assert table.is_ambiguous(RUN_ID)
    assert table.operations == {}
    assert ["same run_id" in message for message in caplog.messages] == [True]


def test_collision_does_not_affect_other_run_ids(table):
    add_operations(table, "first", "second")
    event = build_event(run_id=uuid.UUID(int=2))
    operation = Operation(None, event)
    assert table.add_operation(operation)
    assert not table.is_ambiguous(event["run_id"])
    assert table.pop_operation(event) is operation


def test_first_operation_is_restored_after_all_duplicates_end(table):
    first_operation, *_ = add_operations(table, "first", "second", "third")
    for parent_run_id in ("second", "third"):
        assert table.is_ambiguous(RUN_ID)
        assert table.pop_operation(build_event(parent_run_id)) is None
    assert not table.is_ambiguous(RUN_ID)
    assert table.pop_operation(build_event("first")) is first_operation


def test_run_id_stays_ambiguous_if_first_operation_ends_before_duplicate(table):
    first_operation, _ = add_operations(table, "first", "second")
    assert table.pop_operation(build_event("first")) is first_operation
    assert table.is_ambiguous(RUN_ID)
    assert table.pop_operation(build_event("second")) is None
    assert (table.is_ambiguous(RUN_ID), table.operations) == (False, {})


def test_duplicate_with_same_parent_aborts_first_operation(table):
    first_operation, _ = add_operations(table, "parent", "parent")
    assert first_operation.state is State.STOPPED
    for _ in range(2):
        table.pop_operation(build_event("parent"))
    assert (table.is_ambiguous(RUN_ID), table.operations) == (False, {})
