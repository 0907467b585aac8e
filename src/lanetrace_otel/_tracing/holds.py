"""Delays the export of finished spans until it is known whether a custom hook let a message through."""

import threading
from collections.abc import Callable, Hashable, Sequence

from lanetrace_otel._tracing.outcomes import Omission

type ExportCallback = Callable[[Omission | None], None]


class ContentHold:
    """The spans that record or quote one message. Each callback gets the reason to omit content, or None."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._callbacks: dict[Hashable, ExportCallback] = {}
        self._is_released = False
        self._omission: Omission | None = None

    @property
    def has_spans(self) -> bool:
        return bool(self._callbacks)

    def add_span(self, slot: Hashable, callback: ExportCallback) -> None:
        """Call `callback` on release. A span that was waiting in the same `slot` is exported with its content."""
        with self._lock:
            is_released = self._is_released
            superseded = self._callbacks.pop(slot, None)
            if not is_released:
                self._callbacks[slot] = callback
        if superseded:
            superseded(None)
        if is_released:
            callback(self._omission)

    def release(self, omission: Omission | None) -> None:
        with self._lock:
            callbacks = self._callbacks
            self._callbacks = {}
            self._is_released = True
            self._omission = omission
        for callback in callbacks.values():
            callback(omission)


def wait_for_holds(holds: Sequence[ContentHold], slot: Hashable, callback: ExportCallback) -> None:
    """Call `callback` with the first omission of one of `holds`, or with None once all of them are released."""

    def continue_waiting(omission: Omission | None) -> None:
        if omission:
            callback(omission)
        else:
            wait_for_holds(holds[1:], slot, callback)

    if holds:
        holds[0].add_span(slot, continue_waiting)
    else:
        callback(None)
