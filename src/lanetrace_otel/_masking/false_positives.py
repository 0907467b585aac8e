"""Recognizes what follows a secret's name without being a secret: a placeholder, code or prose."""

import re
from dataclasses import dataclass


@dataclass(slots=True)
class Assignment:
    """A secret's name in normalized text, and the index at which its value may start."""

    text: str
    name: str
    is_ambiguous: bool  # the name is also a word of prose and code
    line_prefix: str  # the name's line up to the name
    separator: re.Match[str]  # between the name and the value
    value_start: int


_MAX_ERROR_PREFIX_CHARS = 48

# A placeholder for a secret, or a setting about one.
_PLACEHOLDER_PATTERN = r"""(?:(?:Bearer|Basic|Token)[ ])?(?:
    \$\{\{[^}\n]{1,80}\}\} | \{\{[^}\n]{1,80}\}\} | \$?\{[A-Za-z_.]{0,60}\} | \$(?:[A-Z_]{2,60}|\d)
  | \$[a-z_]{0,30}(?:_|pass|pw|token|key|secret)[a-z_]{0,30}
  | <[A-Za-z _-]{1,60}> | %s(?::%s)? | \{\}:\{\} | \[masked\] | [*.…]{1,60}
  | [~^]?\d{1,3}\.\d{1,3}\.\d{1,3}
  | (?i:null|none|true|false|yes|no|read|write|include|omit|inherit|required|optional|enabled|disabled)
  | (?i:(?:in)?valid|missing|expired|revoked|(?:un)?changed|updated|accepted|rejected|unset|not[ ](?:set|found))
)"""
PLACEHOLDER = re.compile(rf"{_PLACEHOLDER_PATTERN}?", re.VERBOSE)
# A placeholder, a path, a type, a reference to another variable, or the start of an expression.
_PLACEHOLDER_OR_REFERENCE = re.compile(
    rf"""(?: {_PLACEHOLDER_PATTERN} | [^\w\s]{{1,3}}
      | (?:[~.]{{1,2}}|/(?:home|Users|root|run|etc|var|tmp|usr|opt|srv|mnt|app))(?:/[\w.-]{{1,60}}+){{1,12}}+/?
      | (?i:nil|undefined|str|string|bytes|int|bool|boolean|any|return|continue|break)
      | (?:self|this|cls|token|auth|os|process|settings|config|args|request|var)(?:\??\.\w{{1,60}}+){{1,6}}+
      | (?:[a-z_]{{1,40}}+\.){{1,4}}+\w{{0,40}}?(?i:password|token|key|secret|auth|cookies?|credentials)
    ) (?=[\s,;)\]}}"'`\\&]|\Z)(?![,;)\]}}"'&]{{1,3}}[^\s\W](?![\w-]{{0,40}}+["']?[=:]))
    | (?:await|new|lambda|not|yield|function)[ ] | \$\( | [\[({{](?:\s|[a-z_]{{1,40}}+[ ,.()])
    """,
    re.VERBOSE,
)

_CALL_OR_SUBSCRIPT = re.compile(
    r"""[A-Za-z_]{1,40}+(?:64[a-z]{0,6})?(?:(?:\.|::|->)\w{1,40}+){0,6}+
    (?:\((?:[^\n]{0,200}?[),](?![\w!@\#$%^&*])|\r?\n)|\[[^\n]{1,80}?\](?!\w))""",
    re.VERBOSE,
)
_VARIABLE = re.compile(r"([A-Za-z_][A-Za-z_.]{0,60}+)(?:(?P<operator>[,)]|[ ](?:[|=+]|or|if)[ ])|;?\r?$)", re.MULTILINE)
_SHORT_OR_COMPOUND_NAME = re.compile(r".{0,5}\Z|.*[_.]")
_TYPE_NAME = re.compile(r"(?:Types?|Str|String|Token|Secret|Auth|Jar|Cookies|Credentials|Config|Options)\Z")

MULTIPLE_WORDS = re.compile(
    r"(?:[^\W\d_]{1,20}+(?:['-][a-z]{1,20}+)?|\w{1,4}+)(?:,?[ ](?!\#|[\w-]{1,40}+=)\S|[.!?](?!\S))"
)
_SENTENCE_START = re.compile(
    r"(?:the|an?|your?|this|it|is|was|must|should|can(?:not)?|please|too|at|if|see|set|use|used|optional|required|"
    r"to|for|and|or|with|password|field|value|invalid|missing|expected|\d{1,3}|pending|"
    r"add|fix|remove|drop|support|enforce|update|allow|handle|rotate|move|rename)[ ]",  # a commit's subject
    re.IGNORECASE,
)
_ERROR_PREFIX = re.compile(
    r"(?:invalid|incorrect|wrong|bad|missing|unexpected|unknown|expired|\bno|error|failed|could not|cannot|unable)"
    r"(?: \w+){0,3} \Z",
    re.IGNORECASE,
)
_COUNT = re.compile(r"\d{1,2}(?:[,;}]?\s|[,;}]?\Z)")
_TRIVIAL_VALUE = re.compile(r"(?:[-$€£]?\d{1,3}%?|(?<=: )(?:OK|ok|[Tt]est[\w/.]{0,80}+))(?![\w!@#$%^&*+/-])")
_METAVARIABLE = re.compile(r"[A-Z_]{2,24}+(?:[\s\]]|\Z)")


def is_false_positive(assignment: Assignment) -> bool:
    """Check a value without quotes."""
    if _PLACEHOLDER_OR_REFERENCE.match(assignment.text, assignment.value_start):
        return True
    return _is_code(assignment) or _is_prose(assignment)


def is_option_description(assignment: Assignment) -> bool:
    """As in "--token TOKEN" and "use --password to log in"."""
    text = assignment.text
    return bool(
        _SENTENCE_START.match(text, assignment.value_start) or _METAVARIABLE.match(text, assignment.value_start)
    )


def _is_code(assignment: Assignment) -> bool:
    name = assignment.name
    separator = assignment.separator[0]
    if separator == "=" and name.isupper():  # an environment variable
        return name in ("PWD", "OLDPWD") and assignment.text.startswith("/", assignment.value_start)
    if _CALL_OR_SUBSCRIPT.match(assignment.text, assignment.value_start):
        return True
    variable = _VARIABLE.match(assignment.text, assignment.value_start)
    if not variable:
        return False
    if assignment.line_prefix.endswith(("self.", "this.")) or assignment.separator["closing"].endswith("]"):
        return True
    is_annotation = separator == ": " and name[0].islower() and _TYPE_NAME.search(variable[1]) is not None
    if variable["operator"]:  # among parameters or operands
        if is_annotation or variable[1].lower().endswith(name.lower()):
            return True
        return assignment.is_ambiguous and _SHORT_OR_COMPOUND_NAME.match(variable[1]) is not None
    is_indented_statement = separator == " = " and assignment.line_prefix[:1].isspace()
    return assignment.is_ambiguous and (is_annotation or is_indented_statement)


def _is_prose(assignment: Assignment) -> bool:
    text = assignment.text
    start = assignment.value_start
    trivial_value = _TRIVIAL_VALUE if assignment.is_ambiguous else _COUNT
    if trivial_value.match(text, start):
        return True
    if assignment.separator["operator"] != ":" or assignment.separator["closing"]:
        return False
    if MULTIPLE_WORDS.match(text, start):
        return bool(assignment.is_ambiguous or _SENTENCE_START.match(text, start) or _is_in_error_message(assignment))
    return assignment.is_ambiguous and text[start : start + 4].isalpha() and _is_in_error_message(assignment)


def _is_in_error_message(assignment: Assignment) -> bool:
    return _ERROR_PREFIX.search(assignment.line_prefix[-_MAX_ERROR_PREFIX_CHARS:]) is not None
