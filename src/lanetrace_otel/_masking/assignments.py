"""Detects the value that is assigned to a secret's name, whether or not it looks like a credential."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator
from typing import Any

from pydantic_core import from_json

from lanetrace_otel._masking.detector import Detector, Scan
from lanetrace_otel._masking.false_positives import (
    MULTIPLE_WORDS,
    PLACEHOLDER,
    Assignment,
    is_false_positive,
    is_option_description,
)
from lanetrace_otel._masking.keywords import SECRET_NAME_PATTERN, Strength
from lanetrace_otel._masking.normalization import TextRange, find_block_end, find_line_start
from lanetrace_otel._masking.ordinary_values import (
    LOGIN_KEY,
    MAX_VALUE_CHARS,
    NameType,
    classify_name,
    is_ordinary_value,
)
from lanetrace_otel._masking.prefilter import Prefilter
from lanetrace_otel._masking.shapes import CANDIDATE_PREFILTER

_PREFILTER = Prefilter(
    rf"""{SECRET_NAME_PATTERN}(?:[\\"'\]*`\s]*(?:[:=>]|<-|%3d|(?u:\uff1a)|is |as )|\(["'])""",
    r"""value[\\"' ]*[:=]""",
    r"--[\w-]*(?:pass|pw|psk|pswd|token|key|secret|cred|auth|cookie|jwt|pat|salt)",
    r"""(?:password|pwd) +(?:["']|\S*\d)""",
)
_MAX_OVERLAP_CHARS = 40
_CONTEXT_CHARS = 120

# The syntax between a name and its value.
_SEPARATOR = re.compile(
    r"""(?P<closing>[\\"'\]*`]{0,8}+) (?:
        (?::[ ]?|[ ]as[ ])[\w.\[\]|&' ]{1,40}?[ ]?=[ ]?(?=["'])                  # api_key: str = "…"
      | (?:[ ]is)?[ \t]{0,64}+(?P<operator>=>|:=|<-|%3D|\uff1a|[:=](?![=:]))(?:\*\*)?[ \t]{0,64}+
      | (?P<element>>)(?=[^<\s][^<\n]{0,200}+</)                                # <password>…</password>
      | (?P<pair>[,\s]{1,80}+(?:[\w\\"']{1,24}+[ ]?[:=][^,\n]{1,40}?[,\s]{1,80}+){0,2}?
                 [\\"']{0,8}+(?:parameter)?value[\\"']{0,8}+[ ]?[:=][ ]{0,8}+)  # name: DB_PASSWORD, value: …
      | (?P<call>\()(?=["'])                                                    # setPassword("…")
      | (?P<space>,?[ ]{1,64}+(?:is[ ])?)(?![-=:>])                             # --token …
    )""",
    re.VERBOSE | re.IGNORECASE,
)
_WRAPPER = r"(?:(?:Secret\w{0,8}|String(?:::from)?|\[\]byte|Some|)\(\s{0,64}+|\\\r?\n\s{0,64}+)?(?:[rbfuN@]|rb|br)?"
_QUOTED = re.compile(
    rf"""{_WRAPPER}(?:
        (?P<triple_quote>\"{{3}}|'{{3}}) (?P<lines>(?:(?!(?P=triple_quote)|\n\n).)*+)
      | (?P<quote>\\{{1,7}}["']|["'`]) (?![),;]{{1,3}}(?:\s|\Z)|[ ][+%][ ]|\)\.)  # not the end of "Password: "
        (?P<line>(?:(?!(?P=quote))(?:\\[^\n]|[^\\\n]))*+)
    )""",
    re.VERBOSE | re.DOTALL,
)
# A word of a value ends at whitespace, or at punctuation that whitespace or the next name follows.
_WORD = r"""(?:[^\s,;&"'})\]\\]++|[,;&"'})\]\\]++(?!\s|\Z|/?>|[\w.-]{1,40}+(?:=[^=\s]|\\*["']:)))++"""
_SINGLE_WORD = re.compile(_WORD)
_PHRASE = re.compile(rf"{_WORD}(?:[ ](?![-#|&(/]|[\w-]{{1,40}}+[=:]){_WORD})*+")
_HEADER_VALUE = re.compile(r"""(?:=\\{0,7}"[^"\n]*+"|[^\r\n"'\\])++""")
_ELEMENT_TEXT = re.compile(r"[^<]++")
_NO_BRACKETS = r"[^\[\]{}]++"
_BRACKETS = re.compile(  # up to three levels; a deeper or unclosed value is masked to the end of its line
    rf"""(?=[\[{{][\s\[{{]{{0,80}}+(?:\w{{1,40}}+[:=][ ]?)?[\\"'\d])
    (?: [\[{{](?:{_NO_BRACKETS}|[\[{{](?:{_NO_BRACKETS}|[\[{{](?:{_NO_BRACKETS})?[\]}}])*+[\]}}])*+[\]}}]
      | .[^\r\n]++
    )""",
    re.VERBOSE,
)
# One word, and then the end of the value or the next field. It is no authentication scheme that a secret follows.
_COMPLETE_WORD = re.compile(r"""(?!(?i:bearer|basic))[\w$.-]++(?:[\\"',;}\r\n]|\Z|[ &][\w-]{1,40}+=)""")
_YAML_BLOCK = re.compile(r"[|>][-+]?\r?\n[ \t]*+")
_VALUE_ON_NEXT_LINE = re.compile(r"\r?\n[ \t]{0,64}+(?=[^\s:=]{1,200}+={0,2}\r?(?:\n|\Z))")
_WORD_WITH_DIGIT = re.compile(r"(?!\(\d)(?=\S{0,60}?\d)(?:\S{2,60}+\r?$|\d{4})", re.MULTILINE)


def find_assigned_secrets(scan: Scan) -> Iterator[TextRange]:
    text = scan.get_normalized_text()
    masked_until = 0
    for index, keyword in enumerate(scan.get_keywords()):
        # Parsing from every keyword deep inside one value would take quadratic time.
        if keyword.strength < Strength.AMBIGUOUS or keyword.end + _MAX_OVERLAP_CHARS < masked_until:
            continue
        separator = _SEPARATOR.match(text, keyword.end)
        if not separator:
            continue
        assignment = Assignment(
            text=text,
            name=text[keyword.start : keyword.end],
            is_ambiguous=keyword.strength is Strength.AMBIGUOUS,
            line_prefix=text[find_line_start(text, keyword.start) : keyword.start],
            separator=separator,
            value_start=separator.end(),
        )
        value_range = _find_value(scan.text, assignment) if _is_assignment(assignment) else None
        if not value_range:
            continue
        start, end = value_range
        name_type = classify_name(assignment.name)
        if not _is_ordinary_assignment(assignment, name_type, start, end):
            masked_until = max(masked_until, end)
            scan.add_assigned_range(value_range)
            yield value_range
        elif name_type not in (NameType.SECRET, NameType.PASSWORD) and _COMPLETE_WORD.match(text, start):
            scan.weaken_keyword(index)
            if " " not in text[start:end]:  # the heuristic detectors would take a contract address for a secret
                scan.add_assigned_range(value_range)


def _is_ordinary_assignment(assignment: Assignment, name_type: NameType, start: int, end: int) -> bool:
    if end - start > MAX_VALUE_CHARS:
        return False
    text = assignment.text
    value: Any = text[start:end]
    if name_type is NameType.SECRET and " " not in value and not value.startswith("["):
        return False  # the usual case: it is no placeholder, and too short for an error message
    is_quoted = start > assignment.value_start
    if not is_quoted and (assignment.separator["closing"] or value.startswith(("[", "{"))):
        with contextlib.suppress(ValueError):
            value = from_json(value if '"' in value else value.replace("'", '"'))  # JSON, or Python's repr
    if not is_quoted and name_type is NameType.PASSWORD and isinstance(value, str):
        # The range covers only the first word of a passphrase.
        phrase = _PHRASE.match(text, start, start + _CONTEXT_CHARS)
        value = phrase[0] if phrase else value
    is_configuration = _is_configuration(assignment, name_type)
    return is_ordinary_value(name_type, value, is_configuration=is_configuration)


def _is_configuration(assignment: Assignment, name_type: NameType) -> bool:
    """Return whether the assignment is in code, in a configuration file or among login details."""
    if name_type is NameType.SECRET or assignment.separator["operator"] != ":":
        return True
    if name_type is not NameType.PASSWORD:
        return False
    if assignment.name.islower() and not assignment.line_prefix.strip(" \t-"):  # YAML
        return True
    start = assignment.value_start
    context = assignment.text[max(0, start - _CONTEXT_CHARS) : start + _CONTEXT_CHARS]
    return LOGIN_KEY.matches(context)


def _is_assignment(assignment: Assignment) -> bool:
    """An operator assigns a value to any name. The other separators depend on their context."""
    separator = assignment.separator
    if separator["element"]:
        return assignment.line_prefix.endswith(("<", ":")) and not separator["closing"]
    if separator["pair"]:
        return bool(separator["closing"]) or assignment.line_prefix.endswith((": ", "="))
    if separator["call"]:
        return assignment.name.lower().startswith(("set", "with"))
    if separator["space"]:
        return _is_option(assignment) if assignment.name.startswith("--") else _is_statement(assignment)
    if assignment.is_ambiguous and separator[0] == ":" and assignment.line_prefix.endswith(":"):
        return False  # arn:…:secret:name
    return not (assignment.name == "PASS" and separator["operator"] == ":")


def _is_option(assignment: Assignment) -> bool:
    """As in `--token VALUE` and `["--token", "VALUE"]`."""
    has_comma = "," in assignment.separator["space"]
    is_quoted = bool(assignment.separator["closing"])
    return has_comma == is_quoted and not is_option_description(assignment)


def _is_statement(assignment: Assignment) -> bool:
    """As in `PASSWORD 'VALUE'` and `the API key is VALUE`."""
    space = assignment.separator["space"]
    if assignment.separator["closing"] or "," in space:
        return False
    if not (assignment.name.lower().endswith("password") or ("is" in space and not assignment.is_ambiguous)):
        return False
    is_quoted = assignment.text.startswith(("'", '"'), assignment.value_start)
    return is_quoted or _WORD_WITH_DIGIT.match(assignment.text, assignment.value_start) is not None


def _find_value(original_text: str, assignment: Assignment) -> TextRange | None:
    text = assignment.text
    start = assignment.value_start
    # In the normalized text, an escape sequence inside the quotes can look like the end of a line.
    if quoted := _QUOTED.match(original_text, start):
        value_range = quoted.span("lines" if quoted["triple_quote"] else "line")
        return None if PLACEHOLDER.fullmatch(original_text, *value_range) else value_range
    if brackets := _BRACKETS.match(text, start):
        return brackets.span()
    if block := _YAML_BLOCK.match(text, start):
        end = find_block_end(text, start, len(text))
        return (block.end(), end) if end > block.end() else None
    return _find_unquoted_value(assignment)


def _find_unquoted_value(assignment: Assignment) -> TextRange | None:
    starts_line = not assignment.line_prefix.strip(" \t-\"'")
    is_yaml_key = starts_line and assignment.separator["operator"] == ":"
    if is_yaml_key and (line_break := _VALUE_ON_NEXT_LINE.match(assignment.text, assignment.value_start)):
        assignment = dataclasses.replace(assignment, value_start=line_break.end())
    if is_false_positive(assignment):
        return None
    value = _select_value_pattern(assignment, starts_line).match(assignment.text, assignment.value_start)
    return value.span() if value else None


def _select_value_pattern(assignment: Assignment, starts_line: bool) -> re.Pattern[str]:
    """Where the end of a value is unclear, prefer the pattern that masks more of its line."""
    separator = assignment.separator
    if separator["element"]:
        return _ELEMENT_TEXT
    if separator["operator"] == ":" and assignment.name.lower().endswith(("cookie", "authorization")):
        return _HEADER_VALUE
    if separator["space"] or assignment.is_ambiguous:
        return _SINGLE_WORD
    if (starts_line and separator[0].endswith(" ")) or MULTIPLE_WORDS.match(assignment.text, assignment.value_start):
        return _PHRASE
    return _SINGLE_WORD


DETECTOR = Detector((CANDIDATE_PREFILTER, _PREFILTER), find_assigned_secrets)
