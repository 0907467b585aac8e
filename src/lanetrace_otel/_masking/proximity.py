"""Detects words that look like credentials near a keyword, whatever the syntax between them.

The stronger the keyword and the closer the two are, the lower the grade that the word needs.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass

from lanetrace_otel._masking.detector import Detector, Scan
from lanetrace_otel._masking.keywords import Keyword, Strength
from lanetrace_otel._masking.normalization import TextRange, find_block_end, find_line_start
from lanetrace_otel._masking.prefilter import Prefilter
from lanetrace_otel._masking.shapes import CANDIDATE, CANDIDATE_PREFILTER, Grade, grade_word

MIN_GRADES = {Strength.STRONG: Grade.LOW, Strength.AMBIGUOUS: Grade.SIMPLE, Strength.WEAK: Grade.HASH}

_MAX_CHARS_AFTER_KEYWORD = 160
_MAX_CHARS_BEFORE_KEYWORD = 80
_MAX_LINES_AFTER_KEYWORD = 4
_MAX_KEYWORDS_EACH_SIDE = 3
_MAX_WORD_CHARS = 48
_MAX_MANIFEST_CHARS = 4000
_UNREACHABLE_GRADE = Grade.RANDOM + 1

# The word directly before a candidate, and the operator between the two.
_LABEL = re.compile(r"""(?<![\w-])(?P<word>[\w-]++)[\\"' \t]*+(?P<operator>=>|[:=>#]|)[\\"' \t]*+\Z""", re.ASCII)
_ID_LABEL = Prefilter(
    r"(?:(?:\b|_)(?:ids?|uid|sub|rev|tag|ref|kid|arn|run|job|pod|span|tx|build|for|of|on|in|at|from)"
    r"|(?-i:[a-z]I[dD]s?)|uuid|guid|sha\d*|md5|hash|digest|checksum|integrity|commit|parent|etag|version|revision"
    r"|fingerprint|request|trace|correlation|transaction|order|container|cursor|nonce)$"
)
_ENTITY_LABEL = Prefilter(
    r"(?:user|name|login|email|host|server|account|tenant|owner|author|region|image|model|file|path|branch|ticket)$"
)
_GENERIC_LABEL = Prefilter(r"(?:value|default|data|text|body|content|string|input|response|td|code)$")

_FILLER = re.compile(r"(?:[\W\d]|\b(?:is|to|by|as|value|default)\b)*+", re.IGNORECASE)
_VALUE_INTRODUCER = re.compile(r"""(?:["'`:=/]|\b(?:is|to))[ *]*\Z""")
_VALUE_TERMINATOR = re.compile(r"""[^\w\n]{0,80}+$|["'`]|</|[ ]{1,80}+\#""", re.MULTILINE)
_IDENTIFIER_SUFFIX = re.compile(r"""\(|=[^=\s]|\\*["']: ?\S""")  # after a function, a variable or a field
_REST_OF_STRING = re.compile(r"""[^\s"'\\]{0,64}+(?=\\*["'])""")
_BLOCK_OPENER = re.compile(r"""[\\"']{0,8}+[ ]?(?::|[:=]?[ ]?[{\[])[ ]{0,8}+\r?\n""")
_MANIFEST_KINDS = ("kind: Secret", '"kind": "Secret', '"kind":"Secret')
_MANIFEST_DATA_KEY = re.compile(r'\bdata"?:')
_NAME_ON_NEXT_LINE = re.compile(r"""["',]{0,2}\r?\n[ "]*+(?:name|key)"?: ["']?""")  # value: … above name: DB_PASSWORD
_NEXT_NAME_VALUE_PAIR = re.compile(r"""value\W.*\bname[\\"']*[:=]""", re.DOTALL | re.IGNORECASE)
_BACK_REFERENCE = re.compile(r"""["'`]| (?:as|is|\|) """)  # Use … as the password


@dataclass(slots=True)
class _Candidate:
    """A word in normalized text that may be a credential, and the keywords in range of it."""

    text: str
    start: int
    end: int
    is_in_block: bool  # under a heading such as `secrets:`
    preceding_keywords: list[Keyword]
    following_keywords: list[Keyword]

    def get_required_grade(self, scan: Scan) -> int:
        line_prefix = self.text[max(find_line_start(self.text, self.start), self.start - _MAX_WORD_CHARS) : self.start]
        label = self._find_label(line_prefix)
        if label and (_is_unrelated_label(label) or scan.is_exempt_key(label["word"])):
            return _UNREACHABLE_GRADE
        is_field = label is not None and _is_field_label(label)
        grades = [Grade.SIMPLE if self.is_in_block else _UNREACHABLE_GRADE]
        grades += [self._get_required_grade_after(keyword, is_field) for keyword in self.preceding_keywords]
        grades += [self._get_required_grade_before(keyword, is_field) for keyword in self.following_keywords]
        return min(grades)

    def _find_label(self, line_prefix: str) -> re.Match[str] | None:
        """Find the word directly before this one, unless that is a keyword."""
        label = _LABEL.search(line_prefix)
        if label and self.preceding_keywords:
            label_end = self.start - len(line_prefix) + label.end("word")
            if self.preceding_keywords[-1].end >= label_end:
                return None
        return label

    def _get_required_grade_after(self, keyword: Keyword, is_field: bool) -> int:
        gap = self.text[keyword.end : self.start]
        line_count = gap.count("\n")
        if line_count > _MAX_LINES_AFTER_KEYWORD or (line_count and not _VALUE_TERMINATOR.match(self.text, self.end)):
            return _UNREACHABLE_GRADE
        is_weak = keyword.strength is Strength.WEAK
        if _NEXT_NAME_VALUE_PAIR.search(gap):
            return _UNREACHABLE_GRADE if is_weak else Grade.COMPLEX
        if is_field:
            return _UNREACHABLE_GRADE if is_weak else Grade.HASH
        # Either no word is between the candidate and the keyword, or none is before it on its own line.
        is_value = _FILLER.fullmatch(gap.rpartition("\n")[2]) or _VALUE_INTRODUCER.search(gap[-8:])
        min_grade = MIN_GRADES[keyword.strength]
        return min_grade if is_value else min_grade + 1

    def _get_required_grade_before(self, keyword: Keyword, is_field: bool) -> int:
        gap = self.text[self.end : keyword.start]
        if keyword.strength is Strength.WEAK or ("\n" in gap and not _NAME_ON_NEXT_LINE.fullmatch(gap)):
            return _UNREACHABLE_GRADE
        return Grade.HASH if _BACK_REFERENCE.match(gap) and not is_field else Grade.COMPLEX


def find_nearby_secrets(scan: Scan) -> Iterator[TextRange]:
    keywords = scan.get_keywords()
    if not keywords:
        return
    text = scan.get_normalized_text()
    keyword_ends = [keyword.end for keyword in keywords]
    for word, is_in_block in _iter_words_in_range(scan):
        start = word.start()
        end = start + len(word[0].rstrip(".?*"))
        if _IDENTIFIER_SUFFIX.match(text, end):
            continue
        grade = grade_word(text[start:end])
        if not grade:
            continue
        index = bisect_right(keyword_ends, start)
        preceding = keywords[max(0, index - _MAX_KEYWORDS_EACH_SIDE) : index]
        following = keywords[index : index + _MAX_KEYWORDS_EACH_SIDE]
        preceding = [each for each in preceding if start - each.end <= _MAX_CHARS_AFTER_KEYWORD]
        following = [each for each in following if 0 <= each.start - word.end() <= _MAX_CHARS_BEFORE_KEYWORD]
        if grade >= _Candidate(text, start, end, is_in_block, preceding, following).get_required_grade(scan):
            is_quoted = text[start - 1 : start] in ("'", '"')
            rest = _REST_OF_STRING.match(text, end) if is_quoted else None
            yield start, rest.end() if rest else end


def _iter_words_in_range(scan: Scan) -> Iterator[tuple[re.Match[str], bool]]:
    """Yield the words around the keywords that may be credentials, and whether each is in a block of secrets."""
    text = scan.get_normalized_text()
    unassigned_text = scan.get_unassigned_normalized_text()
    position = 0
    block_start = 0
    block_end = 0
    for keyword in scan.get_keywords():
        if keyword.end > block_end and (block := _find_block(text, keyword, block_end)):
            block_start, block_end = block
            position = min(position, block_start)  # words that have been yielded can turn out to be in the block
        position = max(position, keyword.start - _MAX_CHARS_BEFORE_KEYWORD - _MAX_WORD_CHARS)
        range_end = max(keyword.end + _MAX_CHARS_AFTER_KEYWORD, block_end)
        if position < range_end:
            for word in _find_words(unassigned_text, position, range_end):
                position = word.end()
                yield word, block_start <= word.start() < block_end
            position = max(position, range_end)


def _find_words(text: str, position: int, end: int) -> list[re.Match[str]]:
    """Find the candidates that start between `position` and `end`, prefiltering lines, then chunks, then words."""
    may_match = CANDIDATE_PREFILTER.matches
    lines = filter(may_match, text[position : end + _MAX_WORD_CHARS].split("\n"))
    words = []
    for chunk in filter(may_match, " ".join(lines).split()):
        chunk_start = text.find(chunk, position)
        position = chunk_start + len(chunk)
        for word in CANDIDATE.finditer(text, chunk_start, position):
            if word.start() < end and may_match(word[0]):
                words.append(CANDIDATE.match(text, word.start()) or word)  # it may continue past the slice
    return words


def _find_block(text: str, keyword: Keyword, lower_bound: int) -> TextRange | None:
    """Find the block under a heading such as `secrets:`, or the data of a Kubernetes Secret."""
    if keyword.strength is Strength.WEAK:
        return None
    if text.endswith(_MANIFEST_KINDS, 0, keyword.end):
        return _find_manifest_data(text, keyword.end, lower_bound)
    opener = _BLOCK_OPENER.match(text, keyword.end)
    if not opener:
        return None
    starts_line = not text[find_line_start(text, keyword.start) : keyword.start].strip(" \t\"'\\")
    return (keyword.end, find_block_end(text, keyword.end)) if starts_line or "{" in opener[0] else None


def _find_manifest_data(text: str, kind_end: int, lower_bound: int) -> TextRange:
    """People write `data` after `kind`. kubectl sorts the fields, and so prints it before."""
    lower_bound = max(lower_bound, kind_end - _MAX_MANIFEST_CHARS)
    upper_bound = kind_end + _MAX_MANIFEST_CHARS
    manifest_start = max(
        lower_bound, text.rfind("apiVersion", lower_bound, kind_end), text.rfind("\n---", lower_bound, kind_end)
    )
    manifest_end = text.find("\n---", kind_end, upper_bound)
    data_key = _MANIFEST_DATA_KEY.search(text, manifest_start, kind_end)
    start = data_key.end() if data_key else kind_end
    return start, manifest_end if manifest_end > 0 else upper_bound


def _is_unrelated_label(label: re.Match[str]) -> bool:
    """As in `request_id=…` and `user …`, but not "the password for this account: …"."""
    if _ID_LABEL.matches(label["word"]):
        return True
    line_prefix = label.string
    is_prompt = label["operator"] and line_prefix.endswith((" ", "'", '"')) and " for " in line_prefix.lower()
    return _ENTITY_LABEL.matches(label["word"]) and not is_prompt


def _is_field_label(label: re.Match[str]) -> bool:
    """Return whether `label` is the name of a field, and not the last word of a sentence."""
    follows_word = label.string[: label.start()].rstrip(" ")[-1:].isalpha()
    if not label["operator"] or (label["operator"] == ":" and follows_word):
        return False
    return not _GENERIC_LABEL.matches(label["word"])


DETECTOR = Detector((CANDIDATE_PREFILTER,), find_nearby_secrets)
