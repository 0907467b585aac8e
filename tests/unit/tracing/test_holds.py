"""`ContentHold`."""

import pytest

from lanetrace_otel._tracing.holds import ContentHold
from lanetrace_otel._tracing.outcomes import Omission


@pytest.mark.parametrize("omission", [None, Omission.BLOCKED])
def test_release_passes_omission_to_each_callback_once(omission):
    hold = ContentHold()
    omissions = []
    assert not hold.has_spans
    for slot in ("model", "tool"):
        hold.add_span(slot, omissions.append)
    assert (hold.has_spans, omissions) == (True, [])
    hold.release(omission)
    hold.release(omission)
    assert (hold.has_spans, omissions) == (False, [omission, omission])


def test_span_added_after_release_gets_omission_immediately():
    hold = ContentHold()
    omissions = []
    hold.release(Omission.REWRITTEN)
    hold.add_span("model", omissions.append)
    assert (hold.has_spans, omissions) == (False, [Omission.REWRITTEN])


def test_superseded_span_is_exported_with_content():
    hold = ContentHold()
    first_omissions = []
    second_omissions = []
    hold.add_span("model", first_omissions.append)
    hold.add_span("model", second_omissions.append)
    assert (first_omissions, second_omissions) == ([None], [])
    hold.release(Omission.BLOCKED)
    assert (first_omissions, second_omissions) == ([None], [Omission.BLOCKED])


def test_callback_can_add_span_without_deadlock():
    hold = ContentHold()
    omissions = []
    hold.add_span("model", lambda _: hold.add_span("tool", omissions.append))
    hold.release(Omission.UNCHECKED)
    assert omissions == [Omission.UNCHECKED]
