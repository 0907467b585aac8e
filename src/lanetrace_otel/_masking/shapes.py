"""Grades how much a word looks like a credential."""

import re
from enum import IntEnum

from lanetrace_otel._masking.prefilter import Prefilter


class Grade(IntEnum):
    NONE = 0  # words, numbers, versions, paths, sha256_hex
    LOW = 1  # blue-sky-7, a short hash
    SIMPLE = 2  # hunter2, a UUID
    HASH = 3  # long hex and bluewhale2048, which are ids more often than secrets
    COMPLEX = 4  # Tr0ub4dor&3
    RANDOM = 5  # generated from letters and digits


# A word that may have a grade above NONE.
CANDIDATE = re.compile(
    r"""(?<![\w!#$%&*+./?@^~-]) (?![A-Za-z_.-]{0,15}+(?![\w!#$%&*+/?@^~=-]))  # not a short word of letters alone
    [\w!#$%&*+./?@^~-]{6,}+ (?:==?(?![\w=]|["']\w))?""",
    re.VERBOSE | re.ASCII,
)
_WORD_CHARACTER = r"[\w!#$%&*+./?@^~-]"
_CLASS_CHANGE = (
    r"(?:[a-z][-_.+/!#$%&*?@^~]*\d|\d[-_.+/!#$%&*?@^~]*[a-z]|\w[!#$%&*?@^~]+\w|(?-i:[a-z][A-Z]{2}|[A-Z][a-z][A-Z]))"
)
CANDIDATE_PREFILTER = Prefilter(
    *(f"{_WORD_CHARACTER}{{{offset}}}{_CLASS_CHANGE}{_WORD_CHARACTER}{{{4 - offset}}}" for offset in range(5)),
    r"[bcdfghjklmnpqrstvwxz]{7}",
    r"\w{6}==?(?:\s|$|[\"'])",
)

_MIN_CANDIDATE_CHARS = 6
_MIN_HASH_CHARS = 16
_MIN_RANDOM_CHARS = 16
_MAX_TERM_CHARS = 23  # a longer word is neither a quantity nor made of technical terms
_MAX_GRADED_CHARS = 200

_CHARACTER_RUN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_SEPARATORS = re.compile(r"[-_./+]+")
_HEX = re.compile(r"(?:0x)?(?:[0-9a-f]+|[0-9A-F]+)")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_QUANTITY = re.compile(  # numbers, versions, dates, sizes, format strings and variables
    r"[-+~^$#v]?\d[\d._/*+-]*(?:(?:[a-zA-Z]{1,3}|%)\d{0,3}){0,3}|[$%]\D+|\$[A-Z][A-Z_\d]+|-+[a-z][a-z\d-]+"
)
_PREFIXED_ID = re.compile(r"(?:req|call|toolu|msg|resp|run|chatcmpl|cus|evt|user|usr|org|acct|txn|ord|job|id)[-_]")
_LOCATION = re.compile(  # a path, a URL, a file, a host, an address, a release or a Go subtest
    r"[~.]*/.*|.*/.*[/.].*|.*\.(?:[a-z]{1,5}|internal|example)|[a-z_-]+-\d+\.\d+\.\d+|Test[A-Z]\w*/.*"
)
_TECHNICAL_TERM = re.compile(
    r"sha\d+|md5|base\d\d|b(?:32|64)|utf-?\d+|oauth[12]|auth0|x509|ipv[46]|(?:\b|_)v\d+|http[23]|(?:int|float)\d+|"
    r"ec2|k8s|i18n|e2e|25519|(?:rsa|aes|pkcs|tls|ssl|ssh|iso|rfc|win|python|sqlite|urllib)v?-?\d+|pbkdf2|argon2|2fa|"
    r"[hre]s(?:256|384|512)|x86|(?:amd|arm)64|log4j|1password|boto3|psycopg2|pop3|imap4|latin-?1",
    re.IGNORECASE,
)
_TECHNICAL_TERM_PREFILTER = Prefilter(_TECHNICAL_TERM.pattern)
_SYMBOL = re.compile(r"[!#$%&*?@^~]")
_DIGITS = re.compile(r"\d+")
_LEETSPEAK = re.compile(r"[A-Za-z](?!2\D)\d+[A-Za-z]")  # Passw0rd, but not str2int
_WORDS_WITH_NUMBER = re.compile(r"(?=.{13})[A-Za-z]{8,}+\d{2,}+[A-Za-z]*+")
_CONSONANT_RUN = re.compile(r"[bcdfghjklmnpqrstvwxz]{7}|[BCDFGHJKLMNPQRSTVWXZ]{7}")


def grade_word(word: str) -> Grade:
    word = word[:_MAX_GRADED_CHARS]
    length = len(word)
    if length < (_MIN_RANDOM_CHARS if word.isalpha() else _MIN_CANDIDATE_CHARS):
        return Grade.NONE
    is_hash = length >= _MIN_HASH_CHARS and _HEX.fullmatch(word) and not word.isdigit()
    if is_hash and length > _MIN_HASH_CHARS:
        return Grade.HASH
    if not is_hash and length <= _MAX_TERM_CHARS and _QUANTITY.fullmatch(word):
        return Grade.NONE
    if _UUID.fullmatch(word):
        return Grade.SIMPLE
    if _PREFIXED_ID.match(word):
        return Grade.LOW
    segments = _SEPARATORS.split(word)
    if length >= _MIN_RANDOM_CHARS and _has_random_part(word, segments):
        return Grade.RANDOM
    if word.endswith("=") and length % 4 == 0 and not word.islower() and not word.isupper():
        return Grade.COMPLEX  # base64
    if _LOCATION.fullmatch(word):
        return Grade.NONE
    return _grade_segment(word) if len(segments) == 1 else _grade_compound(word, segments)


def _has_random_part(word: str, segments: list[str]) -> bool:
    if _is_random(word, len(segments)):
        return True
    return len(segments) > 1 and any(_is_random(segment, 1) for segment in segments)


def _is_random(word: str, segment_count: int) -> bool:
    """Return whether `word` changes between uppercase, lowercase and digits far more often than a name does."""
    if len(word) < _MIN_RANDOM_CHARS or (segment_count > 1 and word.islower()):
        return False
    if _HEX.fullmatch(word.replace("-", "")):
        return False
    change_count = len(_CHARACTER_RUN.findall(word)) - segment_count
    return change_count >= len(word) / 4 or (word.isalnum() and _CONSONANT_RUN.search(word) is not None)


def _grade_compound(word: str, segments: list[str]) -> Grade:
    highest_grade = max(map(_grade_segment, segments))
    if highest_grade >= Grade.HASH:
        return highest_grade
    if not _DIGITS.search(_remove_technical_terms(word)):
        return Grade.NONE
    is_capitalized = word[:2].istitle() and not word.isupper()
    return Grade.SIMPLE if is_capitalized else Grade.LOW  # Winter_2026, us-east-1


def _grade_segment(segment: str) -> Grade:
    if not segment or segment.isalpha() or segment.isdigit():
        return Grade.NONE
    length = len(segment)
    if length > _MIN_CANDIDATE_CHARS and _HEX.fullmatch(segment):
        if length > _MIN_HASH_CHARS:
            return Grade.HASH
        return Grade.SIMPLE if length > 12 else Grade.LOW  # short commit hashes have up to 12 digits
    remainder = _remove_technical_terms(segment) if length <= _MAX_TERM_CHARS else segment
    if remainder.lower() == remainder.upper():  # no letters
        return Grade.NONE
    number_count = len(_DIGITS.findall(remainder))
    if not number_count:
        has_mixed_case = not remainder.islower() and not remainder.isupper()
        if not (has_mixed_case and _SYMBOL.search(remainder[1:-1].rstrip("!"))):
            return Grade.NONE
    is_complex = number_count > 1 or _SYMBOL.search(remainder) or _LEETSPEAK.search(remainder)
    min_complex_chars = 8 if segment.islower() or segment.isupper() else 6
    if is_complex and length >= min_complex_chars:
        return Grade.COMPLEX
    return Grade.HASH if _WORDS_WITH_NUMBER.fullmatch(segment) else Grade.SIMPLE


def _remove_technical_terms(word: str) -> str:
    return _TECHNICAL_TERM.sub("x", word) if _TECHNICAL_TERM_PREFILTER.matches(word) else word
