"""Seeded properties of message encoding."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from lanetrace_otel._content import ContentPolicy, Limits
from lanetrace_otel._genai.messages import MessageEncoder
from support.content_strategies import texts, values

block_types = st.sampled_from(["text", "image", "image_url", "reasoning", "thinking", "file", "other"])
fields = st.dictionaries(st.sampled_from(["text", "data", "url", "source", "summary", "thinking"]), values)
bodies = texts | st.lists(texts | st.builds(lambda block_type, rest: {"type": block_type, **rest}, block_types, fields))
calls = st.lists(
    st.fixed_dictionaries({"name": texts, "id": texts, "args": st.dictionaries(texts, values)}), max_size=3
)
messages = st.one_of(
    st.builds(HumanMessage.model_construct, content=bodies),
    st.builds(SystemMessage.model_construct, content=bodies),
    st.builds(AIMessage.model_construct, content=bodies, tool_calls=calls),
    st.builds(ToolMessage.model_construct, content=bodies, tool_call_id=texts),
)


@pytest.mark.extended
@given(st.lists(messages, max_size=4), st.integers(3, 600), st.integers(3, 3000))
def test_any_history_is_valid_messages_within_limits(history, limit, max_bytes):
    before = repr(history)
    attributes = MessageEncoder(ContentPolicy(Limits(message=limit, attribute_bytes=max_bytes))).encode_request(history)
    for key in attributes.keys() - {"lanetrace.omitted_messages", "lanetrace.prompt.id"}:
        assert len("".join(attributes[key]).encode()) <= max_bytes
    for message in json.loads(attributes["gen_ai.input.messages"]):
        contents = [
            part[key] for part in message["parts"] for key in ("content", "arguments", "response", "uri") if key in part
        ]
        sizes = (
            len(v if isinstance(v, str) else json.dumps(v, ensure_ascii=False, separators=(",", ":"))) for v in contents
        )
        assert sum(sizes) <= limit
    assert repr(history) == before


@given(st.lists(st.tuples(st.sampled_from(["add", "add", "add", "drop", "edit"]), st.integers(0, 400)), max_size=30))
def test_cached_encoding_equals_uncached_encoding(changes):
    content = ContentPolicy(Limits(attribute_bytes=1500))
    caching_encoder, history = MessageEncoder(content), [SystemMessage("Be brief.")]
    for change, size in changes:
        if change == "add" or not history:
            history.append(HumanMessage("w" * size))
        elif change == "drop":
            del history[size % len(history)]
        else:
            history[-1].content += "!"
        actual, expected = caching_encoder.encode_request(history), MessageEncoder(content).encode_request(history)
        assert {**actual, "lanetrace.earlier_messages": ()} == {**expected, "lanetrace.earlier_messages": ()}


def test_cache_is_invalidated_by_any_mutation():
    class Checked(AIMessage, validate_assignment=True):
        pass

    class Incomparable:
        def __eq__(self, other):
            raise ValueError

    content, cycle = ContentPolicy(Limits()), []
    cycle.append(cycle)
    arguments = {"edits": [{"line": {"text": "a"}}], "cycle": cycle, "n": 1}
    system = SystemMessage([{"type": "text", "text": "Be brief."}])
    history = [system, Checked("Before", tool_calls=[{"name": "edit", "id": "1", "args": arguments}])]
    caching_encoder = MessageEncoder(content)
    for edit in (
        lambda message: setattr(message, "content", "After"),
        lambda message: message.tool_calls[0]["args"]["edits"][0]["line"].update(text="b"),
        lambda message: message.tool_calls[0]["args"].update(n=Incomparable()),
        lambda message: setattr(message, "name", "writer"),
        lambda message: setattr(message, "name", "editor"),
        lambda message: system.content[0].update(text="Be block_type."),
    ):
        before = caching_encoder.encode_request(history)
        edit(history[1])
        assert before != caching_encoder.encode_request(history) == MessageEncoder(content).encode_request(history)
