"""The callback handler. It finds the operation that each callback is about, and passes the callback on."""

from collections.abc import Sequence
from typing import Any

from langchain_core.agents import AgentAction
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage, HumanMessage
from langchain_core.runnables.config import var_child_runnable_config

from lanetrace_otel._framework.metadata import CallbackEvent, add_default_source, is_decision_model
from lanetrace_otel._logging import log_internal_error, suppress_and_log_errors
from lanetrace_otel._providers import build_decision_message
from lanetrace_otel._tracing import purposes
from lanetrace_otel._tracing.call import Call
from lanetrace_otel._tracing.chains import create_chain_operation
from lanetrace_otel._tracing.current_span import get_current_operation
from lanetrace_otel._tracing.executor_run import ExecutorRun
from lanetrace_otel._tracing.model_call import ModelCall
from lanetrace_otel._tracing.operation import ExcludedOperation, Operation, State, UntracedOperation
from lanetrace_otel._tracing.operation_table import OperationTable, get_key
from lanetrace_otel._tracing.retriever_call import RetrieverCall
from lanetrace_otel._tracing.run import Run
from lanetrace_otel._tracing.scope import get_instrumented_config
from lanetrace_otel._tracing.tool_call import ToolCall


class TracingHandler(BaseCallbackHandler):
    """Serves one top-level invocation, so two invocations with the same `run_id` share nothing.

    The frequent callbacks catch their own errors, because a decorator would pack their arguments a second time.
    """

    run_inline = True  # otherwise an async run sends every callback, each token too, to a thread pool
    # LangChain reads these for every event, and a plain value is faster than its property.
    ignore_llm = ignore_chat_model = ignore_chain = ignore_agent = False

    def __init__(self) -> None:
        self._table = OperationTable()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return TracingHandler, ()  # a config that holds it can still be copied and pickled

    def __eq__(self, other: object) -> bool:
        """LangChain keeps one of equal handlers when it merges two configs, so no callback arrives twice."""
        return type(other) is TracingHandler

    def __hash__(self) -> int:
        return 0

    def on_chain_start(self, serialized: Any, inputs: Any, **event: Any) -> None:
        try:
            parent = self._find_parent(event)
            operation = parent.create_node(inputs, event) if parent else None
            if operation is None and is_decision_model(event):
                event["metadata"] = add_default_source(event.get("metadata") or {}, purposes.DECISION)
                event["name"] = None
                self._start_model_call("chat", serialized, [build_decision_message(inputs)], event)
            elif self._table.add_operation(operation := operation or create_chain_operation(parent, inputs, event)):
                operation.start(event)
        except Exception as error:
            log_internal_error(error, "on_chain_start")

    def on_chat_model_start(self, serialized: Any, messages: list[list[BaseMessage]], **event: Any) -> None:
        try:
            self._start_model_call("chat", serialized, messages[0], event)
        except Exception as error:
            log_internal_error(error, "on_chat_model_start")

    @suppress_and_log_errors
    def on_llm_start(self, serialized: Any, prompts: list[str], **event: Any) -> None:
        self._start_model_call("text_completion", serialized, [HumanMessage(prompts[0])], event)

    def on_tool_start(self, serialized: Any, input_str: str, **event: Any) -> None:
        try:
            if call := self._create_call(ToolCall, event):
                arguments = event.get("inputs")
                call.start_call(serialized, input_str if arguments is None else arguments, event)
        except Exception as error:
            log_internal_error(error, "on_tool_start")

    @suppress_and_log_errors
    def on_retriever_start(self, serialized: Any, query: str, **event: Any) -> None:
        if call := self._create_call(RetrieverCall, event):
            call.start_call(serialized, str(query), event)

    def on_llm_new_token(
        self, token: Any, *, run_id: Any, chunk: Any = None, parent_run_id: Any = None, tags: Any = None, **kwargs: Any
    ) -> None:
        """It names LangChain's usual arguments, so that no token has to pack them into `kwargs`."""
        if type(call := self._table.operations.get(getattr(run_id, "int", run_id))) is ModelCall:
            call.add_chunk(token if chunk is None else chunk)

    def on_stream_event(self, event: Any, *, run_id: Any, **kwargs: Any) -> None:
        self.on_llm_new_token(event, run_id=run_id)

    @suppress_and_log_errors
    def on_agent_action(self, action: AgentAction, *, run_id: Any, **kwargs: Any) -> None:
        if isinstance(run := self._table.operations.get(get_key(run_id)), ExecutorRun):
            run.add_action(action)

    def on_chain_end(self, outputs: Any, **event: Any) -> None:
        try:
            if operation := self._table.pop_operation(event):
                operation.finish(outputs, event)
                if operation.local_root:
                    operation.local_root.flush_destinations()
        except Exception as error:
            log_internal_error(error, "on_chain_end")

    @suppress_and_log_errors
    def on_chain_error(self, error: BaseException, **event: Any) -> None:
        if operation := self._table.pop_operation(event):
            operation.fail(error, event)
            if operation.local_root:
                operation.local_root.flush_destinations()

    on_llm_end = on_tool_end = on_retriever_end = on_chain_end  # type: ignore[assignment]
    on_llm_error = on_tool_error = on_retriever_error = on_chain_error

    def _start_model_call(
        self, operation_name: str, serialized: Any, messages: Sequence[BaseMessage], event: CallbackEvent
    ) -> None:
        if call := self._create_call(ModelCall, event):
            call.start_call(operation_name, serialized, messages, event)

    def _create_call[C: Call](self, call_class: type[C], event: CallbackEvent) -> C | None:
        """Return a call that is traced as a part of a run, or on its own under `instrument()`."""
        parent = self._find_parent(event)
        if type(parent) is ExcludedOperation:
            self._table.add_operation(ExcludedOperation(parent, event))
            return None
        if (parent and parent.scope) or get_instrumented_config():
            call = call_class(parent, event)
            if call.inherit_scope() or _make_standalone(call, event):
                return call if self._table.add_operation(call) else None
            call.discard()
        self._table.add_operation(UntracedOperation(parent, event))
        return None

    def _find_parent(self, event: CallbackEvent) -> Operation | None:
        if parent := self._find_operation(event.get("parent_run_id")):
            return parent
        # A call with callbacks of its own names no parent, and LangSmith names runs that no callback announces.
        manager = (var_child_runnable_config.get() or {}).get("callbacks")
        for handler in getattr(manager, "handlers", ()):
            if type(handler) is TracingHandler and (parent := handler._find_operation(manager.parent_run_id)):  # type: ignore[union-attr]
                return parent
        # The call that spawned a background task may have ended by now, but it is still in the task's context.
        return get_current_operation()

    def _find_operation(self, run_id: object) -> Operation | None:
        if run_id is None:
            return None
        operation = self._table.operations.get(get_key(run_id))
        if operation is None:
            return ExcludedOperation(None, {}) if self._table.is_ambiguous(run_id) else None
        if operation.may_reuse_id and (origin := get_current_operation()) and origin.state is not State.OPEN:
            return _choose_parent(operation, origin)
        return operation


def _make_standalone(call: Call, event: CallbackEvent) -> bool:
    run = Run(None, event, None, None)
    if is_traced := run.start_standalone(event.get("name")):
        call.make_standalone(run)
    return is_traced


def _choose_parent(operation: Operation, origin: Operation) -> Operation:
    """Work that outlived `origin` may name an id that an unrelated `operation` of this invocation has by now."""
    ancestors = set(operation.iter_ancestors())
    is_unrelated = origin not in ancestors and not ancestors.isdisjoint(origin.iter_ancestors())
    return origin if is_unrelated and origin is not operation else operation
