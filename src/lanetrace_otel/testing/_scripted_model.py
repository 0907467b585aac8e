"""A chat model that follows a script, for tests and demonstrations.

The benchmark loads this file by path in environments without this library, so it imports only LangChain.
"""

import asyncio
import json
import re
import time
import uuid
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.base import LangSmithParams
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, HumanMessage
from langchain_core.messages.ai import UsageMetadata
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool

_CHARACTERS_PER_TOKEN = 4
_TOOL_CALL_OUTPUT_TOKENS = 20


def call(tool: str, /, **arguments: Any) -> dict[str, Any]:
    """Return a scripted response that calls `tool`. A list of these calls several tools in parallel."""
    return {"name": tool, "args": arguments}


class ScriptedModel(BaseChatModel):
    """Returns the script's first response for a question, its second after the tool results, and so on.

    A response is a string, a `call`, a list of calls, an `AIMessage`, an exception to raise, or a function from the
    messages to one of those. The last response repeats. The model keeps no state, so it serves concurrent runs.
    It counts four characters of message text or tool schema as one token.
    """

    script: list[Any]
    model: str = "scripted"
    provider: str = "scripted"
    delay: float = 0.0

    def __init__(self, *script: Any, **fields: Any) -> None:
        super().__init__(**{"script": list(script), **fields})

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        return {**super()._get_ls_params(stop, **kwargs), "ls_provider": self.provider}

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Any:
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        if self.delay:
            time.sleep(self.delay)
        return ChatResult(generations=[ChatGeneration(message=self._build_response(messages, kwargs.get("tools")))])

    async def _agenerate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        await asyncio.sleep(self.delay)
        return ChatResult(generations=[ChatGeneration(message=self._build_response(messages, kwargs.get("tools")))])

    def _stream(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> Iterator[ChatGenerationChunk]:
        yield from _split_into_chunks(self._generate(messages, **kwargs))

    async def _astream(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        for chunk in _split_into_chunks(await self._agenerate(messages, **kwargs)):
            yield chunk

    def _select_response(self, messages: list[BaseMessage]) -> Any:
        """Select the script's entry for `messages`."""
        script_index = 0
        for message in messages:
            script_index = 0 if isinstance(message, HumanMessage) else script_index + isinstance(message, AIMessage)
        response = self.script[min(script_index, len(self.script) - 1)]
        return response(messages) if callable(response) else response

    def _build_response(self, messages: list[BaseMessage], tool_schemas: Sequence[Any] | None) -> AIMessage:
        response = self._select_response(messages)
        if isinstance(response, BaseException):
            raise response
        if isinstance(response, AIMessage):
            return response.model_copy()
        input_tokens = _count_input_tokens(messages, tool_schemas)
        if isinstance(response, str):
            output_tokens = 1 + len(response) // _CHARACTERS_PER_TOKEN
            return AIMessage(response, usage_metadata=_build_usage(input_tokens, output_tokens))
        tool_calls = [
            {**tool_call, "id": f"call_{uuid.uuid4().hex[:12]}"}
            for tool_call in (response if isinstance(response, list) else [response])
        ]
        return AIMessage("", tool_calls=tool_calls, usage_metadata=_build_usage(input_tokens, _TOOL_CALL_OUTPUT_TOKENS))


def _count_input_tokens(messages: list[BaseMessage], tool_schemas: Sequence[Any] | None) -> int:
    # `message.text` copies the string, so it is read only for a list of content blocks.
    character_count = sum(
        len(message.content if isinstance(message.content, str) else message.text) for message in messages
    )
    if tool_schemas:
        character_count += len(json.dumps(tool_schemas, ensure_ascii=False, default=str))
    return 1 + character_count // _CHARACTERS_PER_TOKEN


def _build_usage(input_tokens: int, output_tokens: int) -> UsageMetadata:
    total_tokens = input_tokens + output_tokens
    return UsageMetadata(input_tokens=input_tokens, output_tokens=output_tokens, total_tokens=total_tokens)


def _split_into_chunks(result: ChatResult) -> Iterator[ChatGenerationChunk]:
    response: Any = result.generations[0].message
    for word in re.findall(r"\s*\S+|\s+", response.text):
        yield ChatGenerationChunk(message=AIMessageChunk(content=word))
    tool_call_chunks: Any = [
        {"name": tool_call["name"], "args": json.dumps(tool_call["args"]), "id": tool_call["id"], "index": index}
        for index, tool_call in enumerate(response.tool_calls)
    ]
    yield ChatGenerationChunk(
        message=AIMessageChunk(content="", tool_call_chunks=tool_call_chunks, usage_metadata=response.usage_metadata)
    )
