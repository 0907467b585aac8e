"""Rates how strongly a name or word indicates that a secret is near, and finds such keywords in text."""

import functools
import re
import string
from enum import IntEnum
from typing import NamedTuple

from lanetrace_otel._masking.prefilter import Prefilter, build_prefix_pattern, build_trie_pattern, iter_matches

MAX_KEY_CHARS = 128


class Strength(IntEnum):
    NONE = 0  # max_tokens, sort_key, password_policy
    WEAK = 1  # key, login, primaryKey: often something else
    AMBIGUOUS = 2  # token, secret, pass: names of secrets, but also words of prose and code
    STRONG = 3  # password, api_key, GITHUB_TOKEN


class Keyword(NamedTuple):
    start: int
    end: int
    strength: Strength


# "password", "token" and "secret key" in other languages.
_TRANSLATED_NAMES = (
    "kennwort|clave de acceso|parola|contraseña|contrasena|senha|palavra-passe|mot de passe|wachtwoord|hasło|lösenord|"
    "adgangskode|passord|salasana|şifre|jelszó|heslo|lozinka|kata sandi|mật khẩu|пароль|пароля|токен|κωδικός|密码|密碼|"
    "密钥|秘钥|金鑰|口令|令牌|パスワード|トークン|비밀번호|암호|토큰|كلمة المرور|סיסמה|पासवर्ड|รหัสผ่าน"
)
_TRANSLATED_WEAK_NAMES = (
    "clave|chave|chiave|clé|schlüssel|sleutel|klucz|nyckel|anahtar|ключ|キー|geheimnis|jeton|segredo"
)
# Every keyword contains one of these stems: anywhere, at the end of a word, or as a whole word.
_INFIX_STEMS = "passw|passphrase|passcode|secret|credential|authoriz|authtok|stringdata"
_SUFFIX_STEMS = "pass|pwd|pswd|pw|psk|token|creds|auth|cookie|jwt"
_WEAK_SUFFIX_STEMS = (
    "key|cred|crypt|bearer|signature|login|log in|recovery code|recovery_code|recovery-code|access code|access_code|"
    "access-code|securestring|authenticate|fernet|hmac|identified|wifi|_private|signing|snmp|btoa"
)
_WEAK_WORD_STEMS = "pat|sig|sign|salt|connect|getconnection|otp|totp|ftp"

SECRET_QUALIFIERS = (  # the types of key and token that are secrets
    "api|secret|private|priv|access|account|app|application|auth|client|encryption|licence|license|master|service|"
    "session|signing|ssh|subscription|shared|preshared|admin|root|deploy|consumer|security|unseal|recovery|refresh|"
    "bearer|server|openai|open ai|anthropic|gemini|google|azure|aws|stripe|sendgrid|mailgun|twilio|github|slack|maps"
)
_DATA_QUALIFIERS = (  # the types of key, token and pass that are not
    "cache|foreign|group|idempotency|input|output|issue|object|partition|project|public|pub|s|sort|row|range|hash|"
    "translation|feature|routing|shard|lookup|dedupe?|unique|index|host|max|min|num|total|stop|eos|bos|pad|unk|first|"
    "last|cancel|cancellation|boarding|second|render"
)
_METADATA_SUFFIXES = (  # a later word with which the name denotes a property of the secret
    "ids?|names?|arn|ref|type|kind|url|uri|endpoint|file|filename|path|dir|sock|env|policy|rules?|length|len|size|min|"
    "max|limit|budget|cost|counts?|usage|used|at|date|time|timeout|ttl|age|expiry|expires?|expired|expiration|lifetime|"
    "changed|updated|required|enabled|method|mode|provider|scheme|format|version|prefix|field|label|hint|prompt|error|"
    "host|port|user|username|server|region|issuer|audience|owner|description|attempts|score|history|last|created|"
    "status|strength|reset|domain|scopes?|manager|mgr|authentication|algorithm|placeholder|pattern|regex|fingerprint|"
    "address|contract|symbol|decimals|balance|price"
)


def _split_words(*word_lists: str) -> list[str]:
    return "|".join(word_lists).split("|")


def _build_trie(*word_lists: str) -> str:
    return build_trie_pattern(_split_words(*word_lists))


KEYWORD_PREFILTER = Prefilter(
    _build_trie(_INFIX_STEMS),
    f"(?u:{_build_trie(_TRANSLATED_NAMES, _TRANSLATED_WEAK_NAMES)})",
    rf"(?:{_build_trie(_SUFFIX_STEMS, _WEAK_SUFFIX_STEMS)}|(?:\b|_){_build_trie(_WEAK_WORD_STEMS)}"
    r"|(?-i:Pat|Sign?|Salt))s?(?-i:\b|[A-Z_\d])",
)
# For the prefilters of detectors: a keyword that is stronger than WEAK, up to its last character.
SECRET_NAME_PATTERN = (
    rf"(?:(?:{_build_trie(_INFIX_STEMS)}|(?u:{_build_trie(_TRANSLATED_NAMES)}))[\w-]*"
    rf"|(?:{_build_trie(_SUFFIX_STEMS)}|{_build_trie(SECRET_QUALIFIERS)}[-_ .]?key|key[-_]?data|(?-i:KEY|PAT|SALT))"
    r"s?(?:(?-i:[-A-Z_\d])[\w-]*)?)"
)

_MAX_AFFIX_CHARS = 48
_STEM = re.compile(
    build_prefix_pattern(
        dict.fromkeys(_split_words(_TRANSLATED_NAMES, _TRANSLATED_WEAK_NAMES), "")
        | dict.fromkeys(
            _split_words(_INFIX_STEMS, _SUFFIX_STEMS, _WEAK_SUFFIX_STEMS, _WEAK_WORD_STEMS),
            f"[a-z0-9_-]{{0,{_MAX_AFFIX_CHARS}}}+",
        )
    )
)
_TRANSLATED_NAME_SET = frozenset(_split_words(_TRANSLATED_NAMES))
_NAME_CHARACTERS = string.ascii_letters + string.digits + "_-"
_WORD_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|[\W\d_]+")
_QUALIFIABLE_STEMS = frozenset(("key", "keys", "token", "pass"))
_QUALIFIER = re.compile(rf"{SECRET_QUALIFIERS}|{_DATA_QUALIFIERS}|page|continuation|pagination")

# These patterns match the result of `split_name`.
_ORDINARY_NAME = re.compile(
    rf"^ (?:has|is|use|show|needs?|requires?|forgot) | (?:{_DATA_QUALIFIERS}) (?:key|token|pass)s? $"
    rf"|(?:pass\w*|pwd|key|token|secret|cred\w*|auth|cookie|jwt)s? (?:\w+ )*(?:{_METADATA_SUFFIXES}) "
    r"(?!.*(?:key|token) $)(?!.*(?:secret|password|pass) $)"
)
_PAGINATION_NAME = re.compile(
    r"(?: (?:next|continuation|continue|pagination|paging|cursor|scroll|marker|resumption|offset"
    r"|(?:next ?|prev |previous )page)"
    r"| (?:next|last|first|start|current|list) (?:page|sync|results?|batch|forward|backward)"
    r"|^ (?:page|sync|skip|delta|resume|start|starting|after|before)) ?token $"
    r"| (?:next|last evaluated|exclusive start|pagination|page) key $|(?:cursor|marker| scroll id| continuation) $"
)
_STRONG_NAME = re.compile(
    rf"pass(?:w |word|wd|wort|phrase|code)|pswd | pass (?:word|phrase|code) |{_TRANSLATED_NAMES}"
    rf"|(?:{SECRET_QUALIFIERS}) ?key | (?:api|secret|private|access) ?keys |(?:api|access|auth|refresh) ?tokens "
    r"|\w ?(?:token|secrets?|credentials?|creds) $|secrets? \w| token (?:value|string|r[ow]|prod|dev|staging|old|new) "
    r"| key data |(?:\w | (?:db|ssh|smtp|admin|user|root|store|key|require|ftp|mail|bind|proxy))(?:pass|pwd?) $"
    r"| (?:pwd|psk|masterauth|authtok) $|authorization $"
)
_STRONG_UPPERCASE_NAME = re.compile(  # as in OPENAI_KEY_2 and PGPASS
    r"^ key $|(?:\w key|token|secret|(?<!by)(?<!com)pass|pw| pwd| auth| salt| pat) "
)
_AMBIGUOUS_NAME = re.compile(r"^ (?:token|secrets?|pass|pw|credentials?|creds|string data) $| (?:auth|cookies?|jwt) $")
_WEAK_NAME = re.compile(
    r" (?:keys?|tokens?|secrets?|pass|pwd?|auth|authenticate|credentials?|creds?|cookies?|jwt|pat|psk|sig|signature|"
    r"sign|salt|login|log in|(?:recovery|access) code|oauth|fernet|hmac|identified|connect|bearer|wi ?fi) "
    rf"| (?:signing|snmp|btoa|t?otp|ftp) |secure ?string| get connection |crypt |\w private $|{_TRANSLATED_WEAK_NAMES}"
)


def is_secret_key(key: str) -> bool:
    """Return whether `key` is the name of a secret, whatever its value."""
    return get_strength(key[-MAX_KEY_CHARS:]) >= Strength.AMBIGUOUS


def normalize_key(key: str) -> str:
    """Give `nextToken`, `NEXT_TOKEN` and `--next-token` one spelling."""
    return "".join(filter(str.isalnum, key)).casefold()


def split_name(name: str) -> str:
    """Return the lowercase words of `name` with a space before and after each: " db password prod "."""
    words = filter(None, _WORD_BOUNDARY.split(name))
    return f" {' '.join(words)} ".lower()


@functools.lru_cache(maxsize=1024)
def is_pagination_key(key: str) -> bool:
    """Return whether `key` names a position in a result set. Such a value looks like a credential, but is none."""
    is_environment_variable = key.isupper() and not key.startswith(("NEXT_PAGE", "CONTINUATION", "PAGINATION"))
    return not is_environment_variable and _PAGINATION_NAME.search(split_name(key)) is not None


def is_cursor_key(key: str) -> bool:
    """Like `is_pagination_key`, but with the names that indicate pagination only if the value is JSON in base64."""
    return key in ("after", "before", "next", "page", "offset") or is_pagination_key(key)


@functools.lru_cache(maxsize=4096)
def get_strength(name: str) -> Strength:
    if name.lower() in _TRANSLATED_NAME_SET:  # checked first, because `split_name` drops hyphens and vowel signs
        return Strength.STRONG
    words = split_name(name)
    if _ORDINARY_NAME.search(words) or (words.endswith(("token ", "key ")) and is_pagination_key(name)):
        return Strength.NONE
    if name == "PASS":  # as test runners print it
        return Strength.AMBIGUOUS
    if _STRONG_NAME.search(words) or (name.isupper() and _STRONG_UPPERCASE_NAME.search(words)):
        return Strength.STRONG
    if _AMBIGUOUS_NAME.search(words):
        return Strength.AMBIGUOUS
    return Strength.WEAK if _WEAK_NAME.search(words) else Strength.NONE


def find_keywords(text: str) -> list[Keyword]:
    """Return the keywords in `text`, from left to right."""
    lowercase = text.replace("İ", "i").lower()  # the only letter whose lowercase form is longer
    keywords = []
    for stem in iter_matches(_STEM, lowercase, KEYWORD_PREFILTER, text):
        stem_start, end = stem.span()
        preceding = text[max(0, stem_start - _MAX_AFFIX_CHARS) : stem_start]
        start = stem_start - len(preceding) + len(preceding.rstrip(_NAME_CHARACTERS))
        if start == stem_start and stem[0] in _QUALIFIABLE_STEMS:
            start -= _measure_qualifier(preceding)
        if strength := get_strength(text[start:end]):
            keywords.append(Keyword(start, end, strength))
    return keywords


def _measure_qualifier(preceding: str) -> int:
    """Return the length of a qualifier and its separator at the end of `preceding`, as in "API key"; else 0."""
    if not preceding.endswith((" ", ".")):
        return 0
    word_start = len(preceding[:-1].rstrip(string.ascii_letters))
    return len(preceding) - word_start if _QUALIFIER.fullmatch(preceding[word_start:-1].lower()) else 0
