"""Removes what tools put around text (ANSI colors, line numbers, diff markers, escapes), and finds line bounds."""

import re
from collections.abc import Iterable

from lanetrace_otel._masking.prefilter import Prefilter

type TextRange = tuple[int, int]

COLOR_PREFILTER = Prefilter(r"(?:\x1b|\\(?:u001b|x1b|033))\[")

_MAX_LINE_CHARS = 400
_MAX_BLOCK_CHARS = 4000
_COLOR_CODE = re.compile(r"(?:\x1b|\\{1,4}(?:u001[bB]|x1[bB]|033))\[[0-9;]{0,40}[mK]")
_LINE_PREFIX = re.compile(
    r"""\n(?:
        [ ]{0,8}\d{1,7}(?:[\t→]|[ ]?[|│]|[:-](?=\D))[+-]?   # cat -n, an editor's listing, grep -n
      | [\w./-]{0,120}?\.\w{1,12}[:-]\d{1,7}[:-]            # grep -rn
      | [-+>](?![-+])                                       # a diff, a list or a quotation
    )""",
    re.VERBOSE,
)
_LINE_PREFIX_PREFILTER = Prefilter(r"\n(?: *\d+(?:[\t|:-]| \|| ?(?u:[→│]))|[\w./-]+[:-]\d+[:-]|[-+>])")
_ESCAPE = re.compile(r"\\\\*+(?:[nrtbf]|u[0-9a-fA-F]{4}|)|&quot;|%22(?:%3A%22)?")
_ESCAPE_PREFILTER = Prefilter(r"""["'](?su:.*)\\[nrtbfu]|&quot;|%22""")
_INDENT = re.compile(r"[ \t]*+")


def remove_color_codes(text: str) -> str:
    return _COLOR_CODE.sub("", text) if COLOR_PREFILTER.matches(text) else text


def is_encodable(text: str) -> bool:
    """Return whether UTF-8 can encode `text`, which it cannot if there is a lone surrogate."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def replace_lone_surrogates(text: str) -> str:
    if text.isascii() or is_encodable(text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def normalize_text(text: str) -> str:
    """Replace line prefixes and escape sequences with whitespace. Every other character keeps its index."""
    if ("\\" in text or "&" in text or "%" in text) and _ESCAPE_PREFILTER.matches(text):
        text = _ESCAPE.sub(_replace_escape, text)
    lines = "\n" + text
    if _LINE_PREFIX_PREFILTER.matches(lines):
        return _LINE_PREFIX.sub(_replace_line_prefix, lines)[1:]
    return text


def blank_ranges(text: str, ranges: Iterable[TextRange]) -> str:
    """Replace with spaces each of the sorted `ranges` that ends at whitespace, a quote or the end of `text`."""
    chunks: list[str] = []
    position = 0
    for start, end in ranges:
        if start >= position and text[end : end + 1] in " \r\n\"'":
            chunks.append(text[position:start])
            chunks.append(" " * (end - start))
            position = end
    chunks.append(text[position:])
    return "".join(chunks)


def find_line_start(text: str, position: int) -> int:
    """The search is bounded, as in `find_line_end`, so that many calls on one very long line take linear time."""
    lower_bound = position - _MAX_LINE_CHARS if position > _MAX_LINE_CHARS else 0
    return text.rfind("\n", lower_bound, position) + 1 or lower_bound


def find_line_end(text: str, position: int) -> int:
    end = text.find("\n", position, position + _MAX_LINE_CHARS)
    return end if end >= 0 else min(len(text), position + _MAX_LINE_CHARS)


def find_block_end(text: str, position: int, max_chars: int = _MAX_BLOCK_CHARS) -> int:
    """Find the end of the lines that are indented under the line at `position`."""
    indent = _measure_indent(text, find_line_start(text, position))
    end = find_line_end(text, position)
    while end - position < max_chars and text.startswith("\n", end) and _measure_indent(text, end + 1) > indent:
        end = text.find("\n", end + 1)
        if end < 0:
            return len(text)
    return end


def _measure_indent(text: str, line_start: int) -> int:
    indent = _INDENT.match(text, line_start, line_start + _MAX_LINE_CHARS)
    return len(indent[0]) if indent else 0


def _replace_line_prefix(prefix: re.Match[str]) -> str:
    return "\n".ljust(len(prefix[0]))


def _replace_escape(escape: re.Match[str]) -> str:
    if escape[0].endswith("\\"):  # an escaped quote, which the patterns for quoted values need
        return escape[0]
    replacement = "\r\n" if escape[0].endswith("n") else ""
    return replacement.rjust(len(escape[0]))
