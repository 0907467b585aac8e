"""The JSON shapes of messages in the GenAI conventions."""

from typing import Any, NotRequired, TypedDict

type Part = dict[str, Any]  # its fields depend on its "type"


class Message(TypedDict):
    role: str
    parts: list[Part]
    name: NotRequired[str]
    finish_reason: NotRequired[str]
