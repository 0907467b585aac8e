"""The requests of LangChain's approval middleware, and the decisions that resume a run."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from lanetrace_otel._framework.state import ToolRequest, iter_tool_messages

_DECISIONS = ("approve", "edit", "reject", "respond")


def get_requested_actions(payloads: Iterable[Any]) -> list[ToolRequest]:
    """Return the `name` and `args` of each call that the interrupts' `payloads` ask a person about."""
    actions: list[Any] = []
    for payload in payloads:
        if isinstance(payload, dict) and payload.get("type") == "tool_approval":
            actions.append(payload)
        elif isinstance(payload, dict) and isinstance(payload.get("action_requests"), list):
            actions += payload["action_requests"]
    return [action for action in actions if isinstance(action, dict) and "name" in action]


def get_decisions(resume_value: Any) -> list[str]:
    if not isinstance(resume_value, dict):
        return []
    entries = resume_value["decisions"] if isinstance(resume_value.get("decisions"), list) else [resume_value]
    return [entry["type"] for entry in entries if isinstance(entry, dict) and entry.get("type") in _DECISIONS]


def match_decisions(
    decisions: Sequence[str], call_ids: Sequence[str], gated_ids: Collection[str], output: Any
) -> dict[str, str]:
    """Return the decision for each call id. `gated_ids` are the calls that needed approval, if they are known."""
    decided_ids = [call_id for call_id in call_ids if call_id in gated_ids] or call_ids
    if len(decided_ids) == len(decisions):
        return dict(zip(decided_ids, decisions, strict=True))
    # Another process paused the run. The node's `output` shows every decision except "approve".
    edited_ids = (output.get("hitl_edited_tool_calls") if isinstance(output, dict) else None) or ()
    known = dict.fromkeys(edited_ids, "edit")
    for message in iter_tool_messages(output):
        known[message.tool_call_id] = "reject" if message.status == "error" else "respond"
    return known | _infer_approvals(decisions, call_ids, known)


def _infer_approvals(decisions: Sequence[str], call_ids: Sequence[str], known: Mapping[str, str]) -> dict[str, str]:
    """Decisions are in the order of the calls, so approvals are certain where they fill a gap between known ones."""
    approvals: dict[str, str] = {}
    remaining_decisions = iter(decisions)
    gap_ids: list[str] = []
    for call_id in (*call_ids, None):
        if call_id is not None and call_id not in known:
            gap_ids.append(call_id)
            continue
        approval_count = 0
        while next(remaining_decisions, None) == "approve":
            approval_count += 1
        if approval_count == len(gap_ids):
            approvals |= dict.fromkeys(gap_ids, "approve")
        gap_ids = []
    return approvals
