"""Encodes a retriever's documents."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from langchain_core.documents import Document

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._content import ContentPolicy, allocate_chars, truncate_json
from lanetrace_otel._logging import suppress_and_log_errors
from lanetrace_otel._masking import sanitize_name
from lanetrace_otel._text import dump_json

_MAX_DOCUMENT_COUNT = 50
_MIN_TEXT_CHARS = 8
_ID_KEYS = ("id", "_id", "doc_id", "pk")
_SCORE_KEYS = ("score", "relevance_score", "_score", "similarity")
_SOURCE_KEYS = ("source", "url", "title")


def get_retriever_name(serialized: Any, event: Mapping[str, Any]) -> str | None:
    """Return the retriever's `name` or `run_name`, or else the name of its class."""
    name = event.get("name") or (serialized or {}).get("name")
    return sanitize_name(name) if name else None


@suppress_and_log_errors
def build_document_attributes(content: ContentPolicy | None, documents: Sequence[Document]) -> dict[str, Any]:
    attributes: dict[str, Any] = {names.RETRIEVAL_COUNT: len(documents)}
    if content:
        attributes[names.RETRIEVAL_DOCUMENTS] = _encode_documents(content, documents[:_MAX_DOCUMENT_COUNT])
    return attributes


def _encode_documents(content: ContentPolicy, documents: Sequence[Document]) -> str:
    """The fields that identify each document stay complete. The texts share the remaining characters."""
    limit = content.limits.result
    entries = [content.sanitize_value(_get_identifying_fields(document), limit) for document in documents]
    remaining_chars = limit - len(dump_json(entries)) - len(entries) * len(',"content":')
    if remaining_chars >= len(entries) * _MIN_TEXT_CHARS:
        raw_texts = [getattr(document, "page_content", document) for document in documents]
        texts = [content.sanitize_value(text, remaining_chars) for text in raw_texts]
        allocations = allocate_chars([len(dump_json(text)) for text in texts], remaining_chars)
        for entry, text, allocation in zip(entries, texts, allocations, strict=True):
            entry["content"] = truncate_json(text, allocation)
    max_bytes = content.limits.get_message_bytes(limit)
    return content.fit_to_bytes(lambda length: dump_json(truncate_json(entries, length)), max_bytes, max_bytes) or "[]"


def _get_identifying_fields(document: Document) -> dict[str, Any]:
    metadata = getattr(document, "metadata", None) or {}
    document_id = getattr(document, "id", None) or _get_first_value(metadata, _ID_KEYS)
    score = _get_first_value(metadata, _SCORE_KEYS)
    fields = {
        "id": str(document_id) if isinstance(document_id, int) else document_id,
        "score": float(score) if isinstance(score, Real) else score,  # NumPy's floats are Real
        "source": _get_first_value(metadata, _SOURCE_KEYS),
        "page": metadata.get("page"),
    }
    return {key: value for key, value in fields.items() if value is not None}


def _get_first_value(metadata: Mapping[str, Any], keys: tuple[str, ...]) -> Any:
    return next((metadata[key] for key in keys if metadata.get(key) is not None), None)
