"""The list of detectors, and the function that runs them."""

from collections.abc import Sequence

from lanetrace_otel._masking import assignments, formats, proximity, tables
from lanetrace_otel._masking.detector import Detector, Scan
from lanetrace_otel._masking.keywords import KEYWORD_PREFILTER
from lanetrace_otel._masking.media import BLOB_PREFILTER
from lanetrace_otel._masking.normalization import COLOR_PREFILTER, TextRange
from lanetrace_otel._masking.prefilter import Prefilter

# These need a keyword. The first one records the assigned values, which later detectors skip.
KEYWORD_DETECTORS = (assignments.DETECTOR, tables.DETECTOR, proximity.DETECTOR)
DETECTORS = (*KEYWORD_DETECTORS, *formats.DETECTORS)

# Text that this matches has to be rewritten before the detectors can read it.
MARKUP_PREFILTER = Prefilter(COLOR_PREFILTER.pattern, BLOB_PREFILTER.pattern)

# One prefilter for all of these, and one for keywords, are cheaper than a single large automaton.
_FORMAT_OR_MARKUP_PREFILTER = Prefilter(
    MARKUP_PREFILTER.pattern,
    *(prefilter.pattern for detector in formats.DETECTORS for prefilter in detector.prefilters),
)


def matches_any_prefilter(text: str) -> bool:
    """Return False if `text` certainly has no keyword, secret format, color code or base64 file."""
    return KEYWORD_PREFILTER.matches(text) or _FORMAT_OR_MARKUP_PREFILTER.matches(text)


def find_secrets(text: str, unmasked_keys: frozenset[str] = frozenset()) -> list[TextRange]:
    """Return the ranges of the secrets in `text`. They are in no order, and may overlap."""
    detectors: list[Detector] = []
    if KEYWORD_PREFILTER.matches(text):
        detectors += _select_detectors(KEYWORD_DETECTORS, text)
    if _FORMAT_OR_MARKUP_PREFILTER.matches(text):
        detectors += _select_detectors(formats.DETECTORS, text)
    return run_detectors(detectors, text, unmasked_keys) if detectors else []


def run_detectors(detectors: Sequence[Detector], text: str, unmasked_keys: frozenset[str]) -> list[TextRange]:
    scan = Scan(text, unmasked_keys)
    ranges: list[TextRange] = []
    for detector in detectors:
        ranges += detector.find_secrets(scan)
    return ranges


def _select_detectors(detectors: Sequence[Detector], text: str) -> list[Detector]:
    selected = []
    results: dict[Prefilter, bool] = {}  # detectors can share a prefilter
    for detector in detectors:
        for prefilter in detector.prefilters:
            if prefilter not in results:
                results[prefilter] = prefilter.matches(text)
            if results[prefilter]:
                selected.append(detector)
                break
    return selected
