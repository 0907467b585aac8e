"""Replaces images, audio and files with their type and size."""

import re
from typing import Any

from lanetrace_otel._masking.prefilter import Prefilter, build_trie_pattern

_MIN_BLOB_CHARS = 32
_MODALITIES = {
    **dict.fromkeys(("image", "image_url", "input_image"), "image"),
    **dict.fromkeys(("audio", "input_audio"), "audio"),
    **dict.fromkeys(("file", "input_file", "document", "text-plain", "media"), "document"),
    "video": "video",
}
_WRAPPER_KEYS = ("source", "image_url", "input_audio", "file")
_DATA_KEYS = ("base64", "data", "file_data", "url", "image_url", "text")
_MIME_KEYS = ("mime_type", "mimeType", "media_type")

_DATA_URL = re.compile(r"data:([\w.+/-]{0,80}+)(?:;[\w=-]{1,40}){0,3};base64,", re.ASCII)
_MIME_TYPES_BY_SIGNATURE = {
    "iVBORw0KGgo": "image/png",
    "/9j/4": "image/jpeg",
    "R0lGOD": "image/gif",
    "UklGR": "image/webp or audio/wav",
    "SUQz": "audio/mpeg",
    "JVBERi0": "application/pdf",
}
_BLOB_START = re.compile(
    rf"{_DATA_URL.pattern}(?=\s?\s?[A-Za-z0-9+/\\]{{{_MIN_BLOB_CHARS}}})"
    rf"|(?=({'|'.join(_MIME_TYPES_BY_SIGNATURE)})[A-Za-z0-9+/]{{{_MIN_BLOB_CHARS}}})",
    re.ASCII,
)
BLOB_PREFILTER = Prefilter(f"(?-i:{build_trie_pattern([';base64,', *_MIME_TYPES_BY_SIGNATURE])})")
_BASE64 = re.compile(
    r"""[A-Za-z0-9+/]*+ (?:\\/[A-Za-z0-9+/]*+)*+
    # Only complete wrapped lines: consuming the start of a line of text could remove the name of a secret.
    (?:(?:\\n|\r?\n) [A-Za-z0-9+/]{20,}+ (?==*+(?:[\r\n]|\\n|"[,}]|\Z)))*+ =*+""",
    re.VERBOSE,
)
_MAX_SCANNED_CHARS = 2_000_000
_MIME_TYPE = re.compile(r"[\w.+/-]{1,80}", re.ASCII)


def build_blob_part(block: dict[Any, Any]) -> dict[str, Any] | None:
    """Build the conventions' blob part, without its data, from a content block in any provider's shape."""
    modality = _get_modality(block)
    if modality is None and "data" not in block:
        return None
    fields = _unwrap_block(block)
    mime_type = _get_mime_type(fields)
    if modality is None and mime_type is None:
        return None
    for key in _DATA_KEYS:
        data = fields.get(key)
        if isinstance(data, bytes):
            size = len(data)
        elif not isinstance(data, str):
            continue
        elif header := _DATA_URL.match(data):
            mime_type = header[1]
            size = _get_decoded_size(data, header.end(), len(data))
        elif key == "text" or fields.get("type") == "text":
            size = len(data)
        elif key.endswith("url"):
            continue
        else:
            size = _get_decoded_size(data, 0, len(data))
        part = {"type": "blob", "modality": modality or "document", "content": "", "size_bytes": size}
        return _add_mime_type(part, mime_type)
    return None


def build_media_uri_part(block: dict[Any, Any]) -> dict[str, Any] | None:
    """Build the conventions' uri part, not yet masked, from a media block that refers to its data."""
    fields = _unwrap_block(block)
    uri = fields.get("url") or fields.get("image_url")
    modality = _get_modality(block)
    if modality is None or not isinstance(uri, str):
        return None
    return _add_mime_type({"type": "uri", "modality": modality, "uri": uri}, _get_mime_type(fields))


def read_prefix_without_blobs(text: str, length: int) -> tuple[str, bool]:
    """Return about `length` characters of `text` with base64 files replaced, and whether more text follows."""
    prefix = text[:length]
    if not BLOB_PREFILTER.matches(prefix.encode(errors="replace")):
        return prefix, len(text) > length
    chunks = []
    position = 0
    remaining_chars = length
    while remaining_chars > 0 and (header := _BLOB_START.search(text, position, position + remaining_chars)):
        end = (_BASE64.match(text, header.end(), _MAX_SCANNED_CHARS) or header).end()
        is_end_unknown = max(end, header.end()) >= _MAX_SCANNED_CHARS
        mime_type = _MIME_TYPES_BY_SIGNATURE.get(header[2], header[1])
        size = _get_decoded_size(text, header.end(), end)
        description = f"[{mime_type}, {'over ' if is_end_unknown else ''}{size} bytes]"
        chunks.append(text[position : header.start()] + description)
        if is_end_unknown:
            return "".join(chunks), True
        remaining_chars -= len(chunks[-1])
        position = end
    end = position + max(remaining_chars, 0)
    return "".join(chunks) + text[position:end], end < len(text)


def _get_modality(block: dict[Any, Any]) -> str | None:
    block_type = block.get("type")
    return _MODALITIES.get(block_type) if type(block_type) is str else None


def _get_mime_type(fields: dict[Any, Any]) -> str | None:
    return next((fields[key] for key in _MIME_KEYS if type(fields.get(key)) is str), None)


def _add_mime_type(part: dict[str, Any], mime_type: str | None) -> dict[str, Any]:
    if mime_type and _MIME_TYPE.fullmatch(mime_type):
        part["mime_type"] = mime_type
    return part


def _unwrap_block(block: dict[Any, Any]) -> dict[Any, Any]:
    return next((block[key] for key in _WRAPPER_KEYS if type(block.get(key)) is dict), block)


def _get_decoded_size(text: str, start: int, end: int) -> int:
    padding = text.count("=", max(start, end - 2), end)
    return max(0, (end - start) * 3 // 4 - padding)
