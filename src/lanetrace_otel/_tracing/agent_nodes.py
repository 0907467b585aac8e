"""The nodes of an agent. They have spans only if they are slow, or if they are hooks that raise."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from langgraph.errors import ParentCommand

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._framework.agents import Hook
from lanetrace_otel._framework.metadata import CallbackEvent
from lanetrace_otel._framework.middleware import get_rubric_verdict
from lanetrace_otel._framework.state import (
    get_unanswered_calls,
    get_written_messages,
    jumps_to_end,
    read_conversation,
)
from lanetrace_otel._masking import sanitize_name
from lanetrace_otel._tracing import purposes, rewrites
from lanetrace_otel._tracing.errors import classify_error, iter_linked_errors
from lanetrace_otel._tracing.holds import ContentHold, wait_for_holds
from lanetrace_otel._tracing.node import Node
from lanetrace_otel._tracing.operation import State, ToolMatch
from lanetrace_otel._tracing.outcomes import EndReason, Omission, Outcome
from lanetrace_otel._tracing.scores import build_score_attributes, write_score_span
from lanetrace_otel._tracing.slow_steps import has_open_span
from lanetrace_otel._tracing.spans import Attributes
from lanetrace_otel._tracing.tool_call import ToolCall
from lanetrace_otel._tracing.tool_matching import AnsweredCall, match_results, match_results_of_failed_node

if TYPE_CHECKING:
    from lanetrace_otel._tracing.agent_run import AgentRun


class AgentNode(Node):
    """On its own it stands for a node of an unknown kind, which is treated like a built-in hook."""

    run: AgentRun
    _hold: ContentHold | None = None  # of the calls that hooks make in it

    def start(self, event: CallbackEvent) -> None:
        super().start(event)
        self._idle_since = self.start_time
        if self.answer_holds:
            self.answer_holds = ()
        if review := self.run.review:
            self._hold = ContentHold()
            self.hook_holds += (self._hold,)
            review.handle_node_start(self.inputs)
        if self.run.span and self._runs_hooks():
            self._activate_span(self.run.span)

    def get_call_purpose(self) -> str:
        return purposes.MIDDLEWARE

    def match_tool_call(self, match: ToolMatch) -> ToolMatch:
        if match.call_id is None:
            return super().match_tool_call(match)
        self.traced_call_ids.add(match.call_id)
        return ToolMatch(match.name, match.arguments, match.call_id, is_main=True)

    def describe_activity(self) -> tuple[int, str] | None:
        """The span that it will get for being slow."""
        return None if self.children else (self._idle_since, f"step {self._get_step_name()}")

    def handle_child_span_start(self, start_time: int) -> None:
        tracker = self.run.slow_steps
        is_slow = start_time - min(tracker.accounted_until, self._idle_since) >= tracker.threshold
        if is_slow and self.run.is_sampled and self.state is State.OPEN:
            self._write_slow_steps(start_time)

    def handle_child_span_stop(self, stop_time: int) -> None:
        if self.state is State.OPEN:
            self._idle_since = stop_time
            self.run.slow_steps.account_until(stop_time)

    def _runs_hooks(self) -> bool:
        """Whether any code but the framework's and that of its calls can run in it."""
        return True

    def _is_custom(self) -> bool:
        return self.name in self.run.agent.custom_hooks

    def _get_step_name(self) -> str:
        return sanitize_name(self.name)

    def _describe_span(self) -> tuple[str, Attributes]:
        attributes: Attributes = {names.EVENT: "step"}
        if not self.failure:
            attributes[names.STEP_SLOW] = True
        return f"step {self._get_step_name()}", attributes

    def _handle_output(self, output: Any, event: CallbackEvent) -> None:
        self._handle_update(output)
        self._end_node()

    def _handle_update(self, output: Any) -> None:
        self._submit_results(match_results(self, output), is_final=False)

    def _submit_results(self, results: Sequence[AnsweredCall], *, is_final: bool) -> None:
        """`is_final` means that no further hook of this agent will see them."""
        for answered in results:
            if review := self.run.review:
                review.add_result(answered, is_in_custom_hook=self._is_custom(), is_final=is_final)
            else:
                answered.end_calls()

    def _handle_error(self, error: BaseException, event: CallbackEvent) -> None:
        is_error = classify_error(error)[0] is Outcome.ERROR
        is_own_error = is_error and not any(child.error is error for child in self._child_errors)
        if is_own_error and self.run.review and self.run.content and self._is_custom():
            self.run.review.mask_quoted_messages(self.run.content, error, self._get_original_contents())
        self._record_interrupt(error)
        self._record_error(error, is_exported=self.run.is_sampled)
        has_span = self._handle_failure(error)
        if is_error:
            self._propagate_error(error, has_span=has_span)
        self._end_node()

    def _get_original_contents(self) -> list[Any]:
        return [call.original_content for call in self.tool_calls]

    def _handle_failure(self, error: BaseException) -> bool:
        """End the node's calls. Return whether a span of this node reports `error`."""
        if self.failure and self.run.review and self._is_custom():
            self.run.review.block_messages(includes_responses=True)
        self._submit_results(match_results_of_failed_node(self, error), is_final=False)
        return self.run.is_sampled

    def _end_node(self) -> None:
        self.hook_holds = self.run.hook_holds  # its own span quotes no message
        if self._hold and self.run.review:
            self.run.review.add_hold(self._hold)
        if self.run.is_sampled:
            self._write_final_step()
            if self.children:  # it has stopped waiting for a call, which accounts for its time
                self.run.slow_steps.account_until(self.stop_time)

    def _write_slow_steps(self, end_time: int) -> None:
        self.run.slow_steps.write_gap(self.run, self.start_time)  # a slow hook gets one span as a whole

    def _write_final_step(self) -> None:
        tracker = self.run.slow_steps
        if self.failure or self.stop_time - self.start_time >= tracker.threshold:
            tracker.write_gap(self.run, self.start_time)
            if tracker.reserve_span(self.stop_time) or self.failure:
                self._start_span()
                self.end()


class StructuredResponseNode(AgentNode):
    """The node in which LangGraph's prebuilt agent asks its model for the structured response."""

    def get_call_purpose(self) -> str:
        return purposes.AGENT


class HookNode(AgentNode):
    """A `before_*` or `after_*` hook."""

    _contents: Sequence[Any] = ()  # of the messages that a custom hook was given, which it may edit in place

    def start(self, event: CallbackEvent) -> None:
        super().start(event)
        if self.run.review and self._is_custom():
            self._contents = rewrites.copy_contents(read_conversation(self.inputs))
        if self.run.answer_holds and self._sees_answer():
            self.hook_holds += self.run.answer_holds

    def _sees_answer(self) -> bool:
        hook = self.run.agent.hooks[self.name]
        if hook is Hook.AFTER_MODEL:
            return not self.run.runs_tools(get_unanswered_calls(self.inputs))
        return hook is Hook.AFTER_AGENT

    def _handle_update(self, output: Any) -> None:
        hook = self.run.agent.hooks[self.name]
        ends_run = jumps_to_end(output)
        if ends_run:
            self._record_early_end(hook, output)
        if (review := self.run.review) and self._is_custom():
            if ends_run and hook in (Hook.BEFORE_AGENT, Hook.BEFORE_MODEL):
                review.block_messages(includes_responses=False)
            review.review_hook_update(self.name, self._contents, read_conversation(self.inputs), output)
            self._contents = ()
        if hook is Hook.AFTER_AGENT:
            self._write_rubric_score(output)
        self._submit_results(match_results(self, output), is_final=ends_run)

    def _record_early_end(self, hook: Hook, output: Any) -> None:
        if self.name in self.run.agent.limit_nodes:
            self.run.set_early_end(EndReason.LIMIT)
        # A hook that only confirms the end of a run that has its answer does not end it.
        elif (
            hook in (Hook.BEFORE_AGENT, Hook.BEFORE_MODEL)
            or get_written_messages(output)
            or get_unanswered_calls(self.inputs)
        ):
            self.run.set_early_end(EndReason.MIDDLEWARE)

    def _write_rubric_score(self, output: Any) -> None:
        scope = self.scope
        span = self.run.span
        if not (scope and span and self.run.is_sampled and (verdict := get_rubric_verdict(output))):
            return
        attributes = build_score_attributes(scope, "rubric", verdict.result, verdict.explanation)
        # The explanation may quote the response.
        wait_for_holds(self.hook_holds, object(), lambda omission: write_score_span(scope, span, attributes, omission))


class CallingNode(AgentNode):
    """A node that makes the agent's own calls. Only the time outside them counts as a slow step."""

    step_name: ClassVar[str]

    def start(self, event: CallbackEvent) -> None:
        super().start(event)
        self.run.handle_turn_start()

    def _runs_hooks(self) -> bool:
        return self.name not in self.run.agent.unwrapped_nodes

    def _get_step_name(self) -> str:
        return self.step_name

    def _write_slow_steps(self, end_time: int) -> None:
        tracker = self.run.slow_steps
        if end_time - self._idle_since < tracker.threshold:
            tracker.write_gap(self.run, end_time)
        elif not has_open_span(self, end_time):
            tracker.write_gap(self.run, self._idle_since)
            tracker.write_step(self.run, self.step_name, self._idle_since, end_time)
            self._idle_since = end_time

    def _write_final_step(self) -> None:
        if self.stop_time - self._idle_since >= self.run.slow_steps.threshold:
            self._write_slow_steps(self.stop_time)


class ToolsNode(CallingNode):
    step_name = "tool middleware"

    def _handle_failure(self, error: BaseException) -> bool:
        is_handoff = isinstance(error, ParentCommand)  # its command has passed the hooks, and leaves this agent
        results = match_results_of_failed_node(self, error)
        if self.run.review and self._is_custom() and not is_handoff:
            for answered in results:
                is_reraised = any(linked is answered.attempts[-1].error for linked in iter_linked_errors(error))
                omission = None if is_reraised else Omission.BLOCKED if self.failure else Omission.UNCHECKED
                self.run.review.drop_result(answered, omission)
        else:
            self._submit_results(results, is_final=is_handoff)
        requests = [] if self.traced_call_ids - {None} else get_unanswered_calls(self.inputs)
        if len(requests) == 1:  # middleware has stopped the call before its tool
            ToolCall.create_skipped_call(self, requests[0]).fail_without_running(error, self._child_errors)
        return len(requests) == 1
