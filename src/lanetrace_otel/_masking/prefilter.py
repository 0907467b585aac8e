"""Fast checks of whether a text is worth searching with `re`."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import groupby
from operator import itemgetter

from pydantic_core import SchemaValidator, core_schema

_WINDOW_CHARS = 64
_WINDOW_OVERLAP_CHARS = 16  # the longest match of a prefilter that `iter_matches` is given


class Prefilter:
    """A pattern that matches every text in which a slower pattern can match.

    It runs on pydantic's Rust engine, which is many times as fast as `re`, but has no lookaround and reports no
    positions. It ignores case, and its classes are ASCII. It never matches a text with a lone surrogate.
    """

    def __init__(self, *alternatives: str) -> None:
        self.pattern = "|".join(alternatives)

    @functools.cached_property
    def matches(self) -> Callable[[str | bytes], bool]:
        """Compiled on first use, because most processes never need most prefilters."""
        # In ASCII mode, which keeps the engine fast, a negated class must still match whole characters.
        pattern = self.pattern.replace(r"\W", "(?u:[^0-9a-z_])").replace(r"\S", r"(?u:[^ \t\r\n])")
        schema = core_schema.str_schema(pattern=f"(?i-u){pattern}", regex_engine="rust-regex")
        return SchemaValidator(schema).isinstance_python


def build_trie_pattern(literals: Iterable[str]) -> str:
    """Build a pattern for any of `literals` in which common prefixes stand once.

    The Rust engine builds its automaton while it searches, once for each thread, at a cost that is proportional to
    the number of alternatives at the start of the pattern.
    """
    unique = set(literals)
    branches = [
        _escape(first) + build_trie_pattern(literal[1:] for literal in group)
        for first, group in groupby(sorted(unique - {""}), itemgetter(0))
    ]
    if "" in unique:
        return f"(?:{'|'.join(branches)})?" if branches else ""
    return branches[0] if len(branches) == 1 else f"(?:{'|'.join(branches)})"


def build_prefix_pattern(suffix_patterns: Mapping[str, str]) -> str:
    """Build an `re` pattern for any literal key followed by its pattern. Longer keys are tried first."""
    branches = []
    # Grouping by the first character makes `re` several times as fast.
    for first, prefixes in groupby(sorted(suffix_patterns, reverse=True), itemgetter(0)):
        alternatives = "|".join(re.escape(prefix[1:]) + suffix_patterns[prefix] for prefix in prefixes)
        branches.append(f"{re.escape(first)}(?:{alternatives})")
    return "|".join(branches)


def iter_matches(
    pattern: re.Pattern[str], text: str, prefilter: Prefilter, prefilter_text: str
) -> Iterator[re.Match[str]]:
    """Like `pattern.finditer(text)`, but skip the windows of `prefilter_text` that `prefilter` does not match."""
    matches_window = prefilter.matches
    length = len(text)
    position = 0
    while position < length:
        window_start = position - 1 if position else 0  # one more character, for word boundaries
        if not matches_window(prefilter_text[window_start : position + _WINDOW_CHARS + _WINDOW_OVERLAP_CHARS]):
            position += _WINDOW_CHARS
        elif match := pattern.search(text, position):
            position = match.end()
            yield match
        else:
            return


def _escape(character: str) -> str:
    return character if character == " " else re.escape(character)
