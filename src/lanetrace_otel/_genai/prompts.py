"""Identifies the part of a request that a provider's prompt cache depends on: the system prompt and the tools."""

import functools
import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pydantic_core import to_json

_PROMPT_ID_CHARS = 12
_MAX_CACHED_TOOL_SETS = 64
_MAX_CACHED_PROMPT_CHARS = 100_000


class _ToolSet(NamedTuple):
    definitions: Any
    digest: bytes


# Comparing definitions is many times as fast as hashing them again.
_tool_sets_by_names: dict[Sequence[str], _ToolSet] = {}


def compute_prompt_id(tools_hash: bytes, system_bodies: Sequence[Any]) -> str:
    """`tools_hash` is from `hash_tools`, and `system_bodies` are the contents of the system messages."""
    if len(system_bodies) == 1 and type(text := system_bodies[0]) is str and len(text) <= _MAX_CACHED_PROMPT_CHARS:
        return _hash_text_prompt(tools_hash, text)
    return _hash_prompt(tools_hash, system_bodies)


@functools.lru_cache(maxsize=16)
def _hash_text_prompt(tools_hash: bytes, text: str) -> str:
    """Most agents send the same system prompt in every run."""
    return _hash_prompt(tools_hash, [text])


def _hash_prompt(tools_hash: bytes, system_bodies: Sequence[Any]) -> str:
    chunks = [tools_hash] if tools_hash else []
    for body in system_bodies:
        chunks += map(_serialize, [body] if type(body) is str else _iter_block_values(body))
    return hashlib.sha256(b"\0".join(chunks)).hexdigest()[:_PROMPT_ID_CHARS]


def hash_tools(definitions: Any, tool_names: Sequence[str]) -> bytes:
    tool_set = _tool_sets_by_names.get(tool_names)
    if tool_set is None or tool_set.definitions != definitions:
        if len(_tool_sets_by_names) >= _MAX_CACHED_TOOL_SETS:
            _tool_sets_by_names.clear()
        tool_set = _ToolSet(definitions, hashlib.sha256(_serialize(definitions)).digest())
        _tool_sets_by_names[tool_names] = tool_set
    return tool_set.digest


def _iter_block_values(blocks: Any) -> Iterator[Any]:
    for block in blocks:
        yield from block.values() if type(block) is dict else (block,)


def _serialize(value: Any) -> bytes:
    if type(value) is str:
        return value.encode(errors="replace")
    try:
        return to_json(value, bytes_mode="base64", fallback=_get_type_name)
    except ValueError:  # a lone surrogate, or a cycle
        return ascii(value).encode()


def _get_type_name(value: object) -> str:
    return type(value).__name__
