"""Recognizes values that are not secrets in spite of their name: error messages, and business data.

A name such as `token` or `authorization` also has an everyday meaning, as in {"token": "USDC"}.
"""

import functools
import re
from enum import Enum, auto
from typing import Any

from lanetrace_otel._masking.false_positives import PLACEHOLDER
from lanetrace_otel._masking.keywords import SECRET_QUALIFIERS, split_name
from lanetrace_otel._masking.prefilter import Prefilter
from lanetrace_otel._masking.shapes import CANDIDATE, Grade, grade_word


class NameType(Enum):
    SECRET = auto()  # password, api_key, TOKEN: there is no everyday meaning
    TOKEN = auto()  # token, cookies: a secret of this type is generated, so a word is not one
    QUALIFIED_TOKEN = auto()  # sell_token, but also the token of a service that has no entry in any list here
    AUTHORIZATION = auto()  # authorization, payment_authorization
    PASSWORD = auto()  # pass, secret, credentials: a person may have chosen a word as the secret


MAX_VALUE_CHARS = 2000
LOGIN_KEY = Prefilter("user|login|account|e-?mail|host|server|database|client|ssid")

_MAX_CONTAINER_DEPTH = 2
_MAX_CONTAINER_ITEMS = 32
_MAX_WORD_CHARS = 14
_MAX_PASSWORD_LIKE_WORD_CHARS = 11
_MAX_ABBREVIATION_CHARS = 5
_MAX_JOINED_WORDS = 3
_MIN_PASSPHRASE_WORDS = 3
_MAX_TOKEN_ID = 10**7

# These patterns match the result of `split_name`.
_CREDENTIAL_QUALIFIER = re.compile(
    rf" (?:{SECRET_QUALIFIERS}|bot|csrf|xsrf|id|identity|jwt|oauth|vault|proxy|http|set|x|reset|login|user) \w"
)
_NAME_PATTERNS = {
    NameType.TOKEN: re.compile(r" token | (?:fortune )?cookies? "),
    NameType.QUALIFIED_TOKEN: re.compile(r"(?: \w+)+ (?:token|cookies?) "),
    NameType.AUTHORIZATION: re.compile(r"(?: \w+)* \w*authorization | (?:pre|prior|card|payment|work) auth "),
    NameType.PASSWORD: re.compile(
        r" (?:(?:season|day|annual|ski|gate|bus|rail|travel|park|museum|mountain|battle|qa|test|first|forward) )?pass "
        r"| (?:(?:trade|top|open) )?secrets? | secret (?:santa|ingredients?|sauce|menu|recipe|identity|level|shopper) "
        r"| (?:(?:professional|academic|medical|doctor|provider|author|press) )?credentials? | auth "
    ),
}

_STATUS = re.compile(
    r"(?:not[ _-])?(?:pre-?)?(?:approved|declined|denied|granted|pending|refused|rejected|accepted|"
    r"(?:un)?authori[sz]ed|"
    r"captured|voided|reversed|cancell?ed|failed|passed|success(?:ful)?|succeeded|(?:in)?active|(?:un)?verified|"
    r"(?:in)?valid|expired|revoked|missing|required|unknown|forbidden|suspended|ok|n/a)",
    re.IGNORECASE,
)
_STATUS_PREFIX = re.compile(rf"{_STATUS.pattern}(?:[,.;:!]?\s|[.!]?\Z)", re.IGNORECASE)
_ERROR_PHRASE = re.compile(
    r"\b(?:(?:must|should) (?:not )?(?:be (?:at|a|an|between|longer|shorter|provided|set|\d+)|contain|include|match|"
    r"have|start)|(?:is|are|was|has|field|value) (?:not )?(?:required|(?:in)?valid|incorrect|missing|expired|revoked)"
    r"|too (?:short|long|weak|common|similar)|at (?:least|most) \d|(?:cannot|can't|not) be (?:blank|empty|null)"
    r"|(?:does not|doesn't|do not|don't) match|not (?:found|provided|configured|set)"
    r"|(?:limit|quota) (?:exceeded|reached)|(?:access|permission) denied)\b"
    r"|\A(?:invalid|incorrect|missing|expired|malformed) ",
    re.IGNORECASE,
)
_PUNCTUATION = re.compile(r"[\W_]{1,3}|<\|?/?[a-z_]{1,20}\|?>|\[[A-Z]{2,5}\]|\\[nrt]")  # and special tokens of LLMs
_AMOUNT = re.compile(
    r"[-+]?[$€£]?(?:\d{1,3}(?:,\d{3})*+|\d{1,9}\.\d{1,20}(?:e-\d+)?|\d+e-\d+)%?"
    r"|\d{4}-\d\d-\d\d(?:[T ][\d:.+Z-]{5,25})?"
)
_SHORT_NUMBER = re.compile(r"[-+]?[$€£]?\d{1,5}")
_ASSET = re.compile(r"[$\d]?[a-z]{0,3}[A-Z]{2,6}(?:\.e|[/-][A-Z]{2,6})?|0x[0-9a-fA-F]{40}")  # a ticker or a contract
_APPROVAL_CODE = re.compile(r"(?:[A-Z]{1,5}[-#]?)?\d{1,8}(?:-\d{1,6})?")
_AUTHENTICATION_SCHEME = re.compile(
    r"(?:bearer|basic|token|digest|api-?key|key|bot|oauth|negotiate|ntlm) ", re.IGNORECASE
)
_WORD = re.compile(r"""[("'#$€£▁Ġ]{0,2}+([^\W_]++(?:[-_./'\u2019:][^\W_]++)*+)[)"'%.,;:!?]{0,3}|[-\u2013\u2014&/+]""")
_WORD_JOINER = re.compile(r"[-_./'\u2019:]")
_SHORT_CODE = re.compile(r"\d{1,4}|[A-Z]\d{1,3}|\d{1,3}[A-Za-z]{1,2}")  # gate B12, seat 14C
_UNPRONOUNCEABLE = re.compile(
    r"\A[^aeiouy]+\Z|[^aeiouy]{5}|[^aeiouyhlnrst]{3}|q[^u]|[jv][^aeiouy]|[^aeiouyn]x|\Ax[^aeiouy]|z[^aeiouyzl]"
    r"|[^aeiouyntz]z"
)
_COMMON_PASSWORD = re.compile(
    r"pass[wp]|secret|token|key|change_?-?(?:me|it|this)|letmein|qwert|asdf|abcd|admin|swordfish|sesame|iloveyou"
    r"|\A(?:root|toor|guest|postgres|mysql|redis|oracle|welcome|dragon|monkey|master|sunshine|pass|test|default)\Z",
    re.IGNORECASE,
)
_FUNCTION_WORD = re.compile(
    r"\b(?:an?|the|of|to|in|on|at|for|by|with|from|until|per|and|or|is|are|was|not|no)\b|[,.\d]", re.IGNORECASE
)


@functools.lru_cache(maxsize=1024)
def classify_name(name: str) -> NameType:
    words = split_name(name)
    name_type = next((each for each, pattern in _NAME_PATTERNS.items() if pattern.fullmatch(words)), NameType.SECRET)
    if name.startswith("-") or (name_type is not NameType.PASSWORD and _CREDENTIAL_QUALIFIER.search(words)):
        return NameType.SECRET
    is_environment_variable = name.isupper() and name_type is not NameType.AUTHORIZATION
    return NameType.SECRET if is_environment_variable else name_type


def is_ordinary_value(name_type: NameType, value: Any, *, is_configuration: bool, depth: int = 0) -> bool:
    """Check a JSON value. `is_configuration` is for contexts in which even a plain word is likely a secret."""
    if isinstance(value, str):
        return len(value) <= MAX_VALUE_CHARS and _is_ordinary_text(name_type, value.strip(" "), is_configuration)
    if value is None or type(value) is bool:
        return True
    if type(value) in (int, float):
        if name_type is NameType.SECRET or not abs(value) < 2**63:
            return False
        is_count_or_id = name_type is not NameType.PASSWORD and abs(value) < _MAX_TOKEN_ID and not is_configuration
        return is_count_or_id or _is_ordinary_text(name_type, str(value), is_configuration)
    if type(value) not in (list, dict) or len(value) > _MAX_CONTAINER_ITEMS or depth >= _MAX_CONTAINER_DEPTH:
        return False
    if type(value) is dict and any(type(key) is not str or grade_word(key) for key in value):
        return False
    is_configuration = is_configuration or name_type is NameType.PASSWORD  # as in "auth": ["bob", "swordfish"]
    items = value.values() if type(value) is dict else value
    return all(is_ordinary_value(name_type, item, is_configuration=is_configuration, depth=depth + 1) for item in items)


def _is_ordinary_text(name_type: NameType, text: str, is_configuration: bool) -> bool:
    if PLACEHOLDER.fullmatch(text) or (" " in text and _ERROR_PHRASE.search(text) and _is_plain_text(text)):
        return True
    if name_type is NameType.SECRET:
        return False
    if _PUNCTUATION.fullmatch(text) or _AMOUNT.fullmatch(text):
        return True
    if name_type is NameType.PASSWORD:
        if is_configuration:
            return _STATUS.fullmatch(text) is not None
        if " " not in text and len(text) > _MAX_PASSWORD_LIKE_WORD_CHARS:
            return False
        is_plain = _SHORT_NUMBER.fullmatch(text) is not None or _is_plain_text(text)
        return is_plain and not _is_password_like(text, _MIN_PASSPHRASE_WORDS)
    if _SHORT_NUMBER.fullmatch(text):
        return True
    if _STATUS_PREFIX.match(text):  # as in "declined: code=51"
        return all(grade_word(word) < Grade.SIMPLE for word in CANDIDATE.findall(text))
    if name_type is NameType.AUTHORIZATION and _APPROVAL_CODE.fullmatch(text):
        return True
    if _AUTHENTICATION_SCHEME.match(text) or _is_password_like(text, _MIN_PASSPHRASE_WORDS + 1):
        return False
    if name_type is NameType.AUTHORIZATION:
        return _is_plain_text(text)
    if _ASSET.fullmatch(text):
        return True
    return name_type is NameType.TOKEN and not is_configuration and _is_plain_text(text)


def _is_password_like(text: str, min_passphrase_words: int) -> bool:
    """Check for a common password, or for a passphrase: several words that are not a sentence."""
    words = text.split(" ")
    if words[0].count("-") + 1 >= _MIN_PASSPHRASE_WORDS or _COMMON_PASSWORD.search(words[0]):
        return True
    return len(words) >= min_passphrase_words and not _FUNCTION_WORD.search(text)


def _is_plain_text(text: str) -> bool:
    """Return whether `text` has only words, small numbers and the punctuation of a sentence."""
    for chunk in text.split():
        word = _WORD.fullmatch(chunk)
        if not word:
            return False
        parts = _WORD_JOINER.split(word[1]) if word[1] else []
        if len(parts) > _MAX_JOINED_WORDS or not all(map(_is_plain_word, parts)):
            return False
        if len(parts) > 1 and " " not in text and not "".join(parts).isalpha():  # as in Winter-2026
            return False
    return True


def _is_plain_word(word: str) -> bool:
    if not word.isalpha():
        return _SHORT_CODE.fullmatch(word) is not None
    if len(word) <= _MAX_ABBREVIATION_CHARS:
        return True
    if len(word) > _MAX_WORD_CHARS:
        return False
    if not word.isascii():
        return True
    return (word.islower() or word.istitle()) and not _UNPRONOUNCEABLE.search(word.lower())
