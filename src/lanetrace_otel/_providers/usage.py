"""Token counts of one model call."""

from typing import Any, NamedTuple

from lanetrace_otel import _attribute_names as names
from lanetrace_otel._providers.attribute_names import MODALITY_TOKENS


class Usage(NamedTuple):
    """The billed quantities. `input` and `output` are totals that include the token counts after them."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    reasoning: int = 0
    input_audio: int = 0
    output_audio: int = 0
    input_image: int = 0
    output_image: int = 0
    input_text: int = 0
    output_text: int = 0
    web_searches: int = 0
    file_searches: int = 0

    def write_attributes(self, attributes: dict[str, Any]) -> None:
        attributes[names.INPUT_TOKENS] = self.input
        attributes[names.OUTPUT_TOKENS] = self.output
        if self.cache_read:
            attributes[names.CACHE_READ_TOKENS] = self.cache_read
        if self.cache_write:
            attributes[names.CACHE_WRITE_TOKENS] = self.cache_write
        if self.reasoning:
            attributes[names.REASONING_TOKENS] = self.reasoning
        if any(self[_FIRST_MODALITY_INDEX:]):
            for field, name in MODALITY_TOKENS.items():
                if count := getattr(self, field):
                    attributes[name] = count


_FIRST_MODALITY_INDEX = Usage._fields.index("input_audio")


def round_cost(amount: float) -> float:
    """Round to 12 decimal places, which removes floating-point error. This is faster than `round(amount, 12)`."""
    return round(amount * 1e12) / 1e12
