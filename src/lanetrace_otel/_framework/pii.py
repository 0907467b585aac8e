"""`PIIMiddleware` as a function from text to text."""

import functools
from typing import Any

from langchain.agents.middleware import PIIMiddleware
from langchain_core.messages import HumanMessage


class PiiRedactor:
    """Applies the detector and the strategy of one `PIIMiddleware`. The `block` strategy is applied as `redact`."""

    def __init__(self, middleware: PIIMiddleware[Any, Any]) -> None:
        self.pii_type = middleware.pii_type
        self._strategy = "redact" if middleware.strategy == "block" else middleware.strategy
        self._detector = middleware.detector

    def __call__(self, text: str) -> str:
        if not self._detector(text):
            return text
        # LangChain has no public function that applies a strategy, so the text goes through a public hook.
        update = self._input_filter.before_model({"messages": [HumanMessage(text)]}, None)
        redacted: str = update["messages"][0].content
        return redacted

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PiiRedactor) and self._get_rule() == other._get_rule()

    def __hash__(self) -> int:
        return hash(self.pii_type)

    def _get_rule(self) -> tuple[object, ...]:
        return self.pii_type, self._strategy, self._detector

    @functools.cached_property
    def _input_filter(self) -> Any:
        strategy: Any = self._strategy
        return PIIMiddleware(self.pii_type, strategy=strategy, detector=self._detector, apply_to_input=True)
