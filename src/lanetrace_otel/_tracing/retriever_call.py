"""A retriever call."""

import asyncio
from collections.abc import Sequence
from typing import Any

from langchain_core.documents import Document

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._framework.introspection import find_caller
from lanetrace_otel._framework.metadata import CallbackEvent
from lanetrace_otel._genai.documents import build_document_attributes, get_retriever_name
from lanetrace_otel._tracing.call import Call
from lanetrace_otel._tracing.outcomes import Outcome
from lanetrace_otel._tracing.spans import Attributes

_ATTEMPT_KEY_CHARS = 100


class RetrieverCall(Call):
    def start_call(self, serialized: Any, query: str, event: CallbackEvent) -> None:
        self._start_call_span(event, (id(self.container), query[:_ATTEMPT_KEY_CHARS]))
        if name := get_retriever_name(serialized, event):
            self._attributes[names.RETRIEVER_NAME] = name
        if content := self.content:
            self._content_attributes[names.RETRIEVAL_QUERY] = content.build_text_attribute(
                query, content.limits.message
            )
        if caller := find_caller():
            self.abort_when_collected(caller.lifetime)
            if (top_k := _get_top_k(caller.runnable)) is not None:
                self._attributes[names.RETRIEVAL_TOP_K] = top_k

    def handle_parent_stop(self, error: BaseException | None) -> None:
        """LangChain has no callback for an async retriever that is cancelled."""
        super().handle_parent_stop(error)
        self.abort(asyncio.CancelledError())

    def _describe_span(self) -> tuple[str, Attributes]:
        return "retrieval", {names.OPERATION: "retrieval", names.EVENT: "retrieval"}

    def _handle_result(self, output: Sequence[Document], event: CallbackEvent) -> None:
        self.outcome = Outcome.DOCUMENTS
        self._attributes |= build_document_attributes(self.content, output) or {}
        if names.RETRIEVAL_DOCUMENTS in self._attributes:
            self._content_attributes[names.RETRIEVAL_DOCUMENTS] = self._attributes.pop(names.RETRIEVAL_DOCUMENTS)
        self.end()


def _get_top_k(retriever: object) -> int | None:
    """Return the number of documents that a retriever is configured to find, under LangChain's usual field names."""
    fields = getattr(retriever, "__dict__", {})
    search_options = fields.get("search_kwargs")
    top_k = search_options.get("k") if isinstance(search_options, dict) else fields.get("k") or fields.get("top_k")
    return top_k if type(top_k) is int and 0 < top_k < 2**63 else None
