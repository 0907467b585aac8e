"""Detects secrets by their well-known formats, and by their position in a URL, a file or a command."""

import functools
import re
from collections.abc import Iterator

from lanetrace_otel._masking.detector import Detector, Scan
from lanetrace_otel._masking.keywords import is_cursor_key
from lanetrace_otel._masking.normalization import TextRange
from lanetrace_otel._masking.prefilter import Prefilter, build_prefix_pattern, build_trie_pattern
from lanetrace_otel._masking.shapes import Grade, grade_word

_DOTTED_TOKEN = r"[\w-]{14,}+(?:\.[\w-]++){0,4}+"
_KEY_FORMATS = (  # prefixes, and the pattern that follows each of them
    # Neither the end of "task-" or "risk-", nor a name made of words.
    ("sk-", r"(?:(?<![aeiou]sk-)(?=[a-z-]{0,40}+[A-Z\d])|(?=(?:proj|ant|admin|svcacct|or)-))[\w-]{16,}+"),
    (
        "ghp_ gho_ ghu_ ghs_ ghr_ gsk_ hf_ npm_ r8_ whsec_ shpat_ dop_v1_ xai- pplx- "
        "sk_live_ sk_test_ rk_live_ rk_test_ AGE-SECRET-KEY-",
        r"[A-Za-z0-9]{16,}+",
    ),
    (
        "github_pat_ glpat- glsa_ lsv2_ pcsk_ xoxa- xoxb- xoxp- xoxr- xoxs- xapp- tvly- nvapi- pypi-Ag "
        "GOCSPX- AIza ya29. hvs. dckr_pat_",
        r"[\w-]{16,}+",
    ),
    ("glc_", r"[\w+/=-]{20,}+"),
    ("AKIA ASIA", r"[0-9A-Z]{16}"),
    ("dapi", r"[0-9a-f]{32}"),
    ("SG.", _DOTTED_TOKEN),  # SendGrid
    ("EAA", r"(?<![\w+/-]EAA)[A-Za-z0-9]{60,}+"),  # Meta, which calls one of its credentials a page token
    (":AA", r"(?<=\d{8}:AA)[\w-]{30,}+"),  # Telegram
    ("slack.com/services/ discord.com/api/webhooks/", r"[\w/-]++"),
)
_PATTERNS_BY_PREFIX = {prefix: pattern for prefixes, pattern in _KEY_FORMATS for prefix in prefixes.split()}

_SEPARATOR = r"""(?:[\\"']{0,8}+[ ,][ \\"']{0,8}+)"""  # between arguments, on a command line or in a list
_ARGUMENT = r"""(?![-$<])((?<=')[^'\n]++|(?<=")[^"\n]++|[^\s"']++)"""
_CANDIDATE = r"""["']?([^\s"']{6,200}+)"""
_NOT_AFTER_ID = "(?<!ID)(?<!SHA)(?<!HASH)(?<!REV)(?<!NAME)(?<!HOST)(?<!USER)(?<!TAG)(?<!PATH)(?<!URL)(?<!PUBLIC_KEY)"
_DEFAULT_ACCOUNT = "(?:admin|root|sa|postgres|scott|guest)"


@functools.cache
def _compile_pattern(pattern: str) -> re.Pattern[str]:
    """Called on first use, because most processes never need most patterns."""
    return re.compile(pattern, re.ASCII)


def _create_detector(*, prefilter: str, pattern: str) -> Detector:
    """Create a detector for which group 1 of `pattern` is always a secret."""

    def find_secrets(scan: Scan) -> list[TextRange]:
        return [match.span(1) for match in _compile_pattern(pattern).finditer(scan.text)]

    return Detector((Prefilter(prefilter),), find_secrets)


def _create_heuristic_detector(*, prefilter: str, pattern: str, min_grade: Grade) -> Detector:
    """Create a detector for which group 1 of `pattern` is a secret only if it has at least `min_grade`."""
    compiled_prefilter = Prefilter(prefilter)

    def find_secrets(scan: Scan) -> Iterator[TextRange]:
        text = scan.get_unassigned_text()
        if compiled_prefilter.matches(text):
            for match in _compile_pattern(pattern).finditer(text):
                if grade_word(match[1]) >= min_grade and not scan.is_exempt_key(scan.find_key_before(match.start(1))):
                    yield match.span(1)

    return Detector((compiled_prefilter,), find_secrets)


def _create_option_detector(*, commands: str, option: str, separator: str) -> Detector:
    """Create a detector for the password that follows `option` and `separator` in one of `commands`."""
    command = build_trie_pattern(commands.split())
    return _create_detector(
        prefilter=rf"""\b{command}[ "'](?u:.|\\\n)*{option}""",
        pattern=rf"{command}\b(?:[^\n;|&]|\\\n){{0,200}}?{_SEPARATOR}{option}{separator}{_ARGUMENT}",
    )


def _find_json_tokens(scan: Scan) -> Iterator[TextRange]:
    """Find JWTs and other JSON in base64. Many pagination cursors have that format too, but without a signature."""
    for match in _compile_pattern(f"eyJ{_DOTTED_TOKEN}").finditer(scan.text):
        if "." in match[0] or not is_cursor_key(scan.find_key_before(match.start())):
            yield match.span()


DETECTORS = (
    Detector((Prefilter("(?-i:eyJ)"),), _find_json_tokens),
    # API keys and tokens with a well-known prefix.
    _create_detector(
        prefilter=f"(?-i:{build_trie_pattern(_PATTERNS_BY_PREFIX)})",
        pattern=f"({build_prefix_pattern(_PATTERNS_BY_PREFIX)})",
    ),
    # A PEM key, up to its END line, or else as far as lines of base64 follow.
    _create_detector(
        prefilter="private key",
        pattern=r"(?s)(-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?:(?:(?!-----END).){0,160}?[A-Za-z0-9+/=]{20,}+)*+"
        r"(?:.{0,160}?-----END [A-Z0-9 ]{1,50}-----)?)",
    ),
    # The password in a URL, or a token in place of its user name.
    _create_detector(
        prefilter=r'://(?u:[^ \n/"]*:|[^ \n"]*@)',
        pattern=r"""://(?:[^\s/:@"\[]{0,128}+:(?!\d{1,5}(?:[/?#]|\W\W))|(?=[\w-]{16,200}+@))"""
        r"""([^\s"]{200}[^\s"@]*+|[^\s"]{1,200}(?=@))""",
    ),
    # Query parameters.
    _create_detector(
        prefilter=r"[?&-](?:key|sig|signature|appid|code)=",
        pattern=r"(?i:[?&]key|[?&-]sig(?:nature)?|[?&](?:appid|code)(?==[^\s&]{12}))="
        r"""(?![${<])((?:[^\s&"']|&(?![\w.-]{1,40}=))++)""",
    ),
    # The DSN of Go's MySQL driver.
    _create_detector(prefilter=r"@(?:tcp|unix)\(", pattern=r""":([^\s:"']{1,200}?)@(?:tcp|unix)\("""),
    # Oracle's user/password.
    _create_detector(
        prefilter=r"oracle:|sqlplus|[ei][xm]pdp",
        pattern=r"(?:oracle:\w{3,4}:|(?:sqlplus|expdp|impdp) (?:-\w )?)\w{1,64}+/(\S{1,200}(?=@)|[^\s@]++)",
    ),
    # .pgpass
    _create_detector(
        prefilter=r":(?:\d{4,5}|\*):[\w*-]+:[\w*.@-]+:",
        pattern=r"(?<![^\s\"])[\w.*-]{1,200}+:(?:\d{4,5}|\*):[\w*-]{1,64}+:"
        r"[A-Za-z_*][\w*.@-]{0,64}+:(?!\d{1,5}\b)(\S++)",
    ),
    # .netrc
    _create_detector(
        prefilter=r"login\s+[!-~]+\s+password",
        pattern=r"machine\s++\S{1,200}+\s++login\s++\S{1,200}+\s++password\s++(\S++)",
    ),
    # Password hashes.
    _create_detector(
        prefilter=r"\$(?:2[aby]|argon2i?d?|apr1|[156y])\$",
        pattern=r"(\$(?:2[aby]|argon2i?d?|apr1|[156y])\$[\w$./+=,]{20,}+)",
    ),
    # PINs, one-time passwords and card security codes.
    _create_detector(
        prefilter=r"\b(?:pin|otp|cvv|cvc)\W+(?:is |code\W+)?\d{3}",
        pattern=r"(?i)\b(?:(?:pin|otp)(?: code| is)?[\\\"' :=]{1,8}(?=\d{4})|cv[vc][\\\"' :=]{1,8})(\d{3,8})\b",
    ),
    # A password that is piped into sudo or chpasswd.
    _create_detector(
        prefilter=r"\| *(?:sudo |chpasswd)",
        pattern=r"""echo (?:-n )?["']?(?:\w{1,32}+:)?(?!\$)([^\s"']{1,200}+)["']? ?\| ?"""
        r"(?:sudo -S|(?:sudo )?chpasswd)",
    ),
    # SQL's CREATE USER.
    _create_detector(prefilter="identified by", pattern=r"""(?i:identified by) ["']([^"'\n]++)"""),
    # A bearer token, but not "bearer of news" or "flag bearer Jean-Paul".
    _create_detector(
        prefilter="bearer",
        pattern=r"[Bb](?i:earer)\s{1,8}+(?![A-Za-z][a-z]{0,15}+(?:-[A-Z][a-z]{1,15}+)?(?![\w-]|\.\w))"
        r"([\w.~+/=-]{4,}+)",
    ),
    # The rejected value in a pydantic error, which is far from the name of its field.
    _create_detector(prefilter="input_value=", pattern=r"input_value=((?:(?!, input_type=)[^\n])*+)"),
    # The password options of well-known commands.
    _create_option_detector(
        commands="sshpass mongo mongosh mongodump mongorestore mosquitto_pub mosquitto_sub login useradd",
        option="-p",
        separator=f"""(?:{_SEPARATOR}|["'])""",
    ),
    _create_option_detector(commands="mysql mysqldump mysqladmin mariadb 7z", option="-p", separator="""["']?"""),
    _create_option_detector(
        commands="sqlcmd bcp zip unzip ipmitool mosquitto_pub mosquitto_sub",
        option="-P",
        separator=f"""{_SEPARATOR}?+["']?""",
    ),
    _create_option_detector(commands="redis-cli valkey-cli", option="-a", separator=_SEPARATOR),
    _create_option_detector(commands="ldapsearch ldapadd ldapmodify ldapwhoami", option="-w", separator=_SEPARATOR),
    _create_option_detector(commands="openssl", option="-k", separator=_SEPARATOR),
    _create_option_detector(
        commands="curl http smbclient lftp",
        option="(?:-[uUa]|--user|--proxy-user)",
        separator=rf"""{_SEPARATOR}?+[^\s:%,"']{{0,128}}+[:%,]""",
    ),
    # The usual password options, in any other command.
    _create_heuristic_detector(
        prefilter=r"""[ "'](?-i:-[pPaAwWNXk]|/[pP]:)""",
        pattern=rf"""[ "'](?:-[pPaAwWNXk]{_SEPARATOR}|/[pP]:){_CANDIDATE}""",
        min_grade=Grade.COMPLEX,
    ),
    _create_heuristic_detector(
        prefilter=r" -u (?u:.*) -p ",
        pattern=rf" -u \S{{1,80}}+ -p {_CANDIDATE}",
        min_grade=Grade.SIMPLE,
    ),
    # Any variable in a .env file.
    _create_heuristic_detector(
        prefilter=r"(?-i:[A-Z]=)\S{8}",
        pattern=rf"\b[A-Z][A-Z\d_]{{1,60}}+{_NOT_AFTER_ID}={_CANDIDATE}",
        min_grade=Grade.COMPLEX,
    ),
    # net user NAME PASSWORD
    _create_heuristic_detector(
        prefilter=r"user \w+ \S*\d",
        pattern=rf"(?i:user) \w{{1,32}}+ {_CANDIDATE}(?= /|\r?\n|\Z)",
        min_grade=Grade.COMPLEX,
    ),
    # A path segment, as in /reset-password/TOKEN.
    _create_heuristic_detector(
        prefilter=r"(?:token|password|secret|key)s?/",
        pattern=r"(?:token|password|secret|key)s?/([^\s/?\"']{8,200}+)",
        min_grade=Grade.HASH,
    ),
    # user:password@host
    _create_heuristic_detector(
        prefilter=r"[:/]\S+@",
        pattern=r"""\w(?:://|[:/])([^\s:"'@]{6,200}+)@(?!sha)[\w/(]""",
        min_grade=Grade.HASH,
    ),
    # The value after a default account name, as in ("root", "PASSWORD").
    _create_heuristic_detector(
        prefilter=rf"""\b{_DEFAULT_ACCOUNT}(?:[:/]|["'], ?["'])""",
        pattern=rf"""(?<![\w/.:-]){_DEFAULT_ACCOUNT}(?:[:/]|["'], ?["'])([^\s:"'@]{{6,200}}+)""",
        min_grade=Grade.COMPLEX,
    ),
)
