"""Detects the cells under a keyword in a header row, in CSV and in tables drawn with bars or spaces."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from lanetrace_otel._masking.detector import Detector, Scan
from lanetrace_otel._masking.keywords import SECRET_NAME_PATTERN, Keyword, Strength
from lanetrace_otel._masking.normalization import TextRange, find_line_end, find_line_start
from lanetrace_otel._masking.ordinary_values import classify_name, is_ordinary_value
from lanetrace_otel._masking.prefilter import Prefilter
from lanetrace_otel._masking.proximity import MIN_GRADES
from lanetrace_otel._masking.shapes import CANDIDATE_PREFILTER, Grade, grade_word

_CSV_PREFILTER = Prefilter(
    rf'{SECRET_NAME_PATTERN}"?[,;\t]\S',
    rf'[,;\t]"?(?:\w[\w ]*)?{SECRET_NAME_PATTERN}"?\r?\n',
)

_MAX_SECRET_COLUMNS = 4
_MAX_HEADER_CELL_CHARS = 32
_HEADER_ROW = re.compile(r"""[\w \t,;|│"'#./-]++\r?""")
_HORIZONTAL_RULE = re.compile(r"[-=+|:\s─-╿]++")
_CELL_PATTERNS = {  # by delimiter, in order of precedence
    **{bar: re.compile(rf"(?:^|(?<=[{bar}]))[^{bar}]*+") for bar in "|│\t"},
    **{mark: re.compile(rf'(?:^|(?<={mark}))(?: *+"[^"]*+")?[^{mark}]*+') for mark in ",;"},
    "  ": re.compile(r"\S++(?: \S++)*+"),
}


class _Column(NamedTuple):
    name: str
    min_grade: Grade


class _Header(NamedTuple):
    delimiter: str
    column_count: int
    secret_columns: dict[int, _Column]


def find_secret_cells(scan: Scan) -> Iterator[TextRange]:
    text = scan.get_normalized_text()
    if "\n" not in text:
        return
    keywords = scan.get_keywords()
    position = 0
    for index, keyword in enumerate(keywords):
        if keyword.start < position:
            continue
        line_start = find_line_start(text, keyword.start)
        position = find_line_end(text, keyword.end)
        if not (text.startswith("\n", position) and _HEADER_ROW.fullmatch(text, line_start, position)):
            continue
        header = _parse_header(text, line_start, position, keywords[index : index + _MAX_SECRET_COLUMNS])
        while header and text.startswith("\n", position):
            row_start = position + 1
            row_end = find_line_end(text, row_start)
            if not _HORIZONTAL_RULE.fullmatch(text, row_start, row_end):
                cells = _split_row(text, row_start, row_end, header.delimiter)
                if len(cells) < max(2, header.column_count - 1):
                    break
                yield from _find_secrets_in_row(text, cells, header)
            position = row_end


def _parse_header(text: str, start: int, end: int, keywords: list[Keyword]) -> _Header | None:
    line = text[start:end].strip()
    delimiter = next((delimiter for delimiter in _CELL_PATTERNS if delimiter in line), None)
    if delimiter is None:
        return None
    cells = _split_row(text, start, end, delimiter)
    previous_line = text[find_line_start(text, max(0, start - 1)) : start]
    # Plain words are masked only under the first line of a CSV file, because a list in code can look like a header.
    is_csv = (
        delimiter in ",;\t"
        and delimiter not in previous_line
        and f"{delimiter} " not in line
        and all(cell_start < cell_end for cell_start, cell_end in cells)
    )
    columns = {}
    for keyword in keywords:
        min_grade = max(Grade.SIMPLE, MIN_GRADES[keyword.strength])
        if is_csv and keyword.strength is Strength.STRONG:
            min_grade = Grade.NONE
        for index, (cell_start, cell_end) in enumerate(cells):
            if cell_start <= keyword.start and keyword.end <= cell_end <= cell_start + _MAX_HEADER_CELL_CHARS:
                columns[index] = _Column(text[keyword.start : keyword.end], min_grade)
    return _Header(delimiter, len(cells), columns) if columns else None


def _split_row(text: str, start: int, end: int, delimiter: str) -> list[TextRange]:
    """Return the range of each cell, without the spaces and quotes around it."""
    cells = []
    for cell in _CELL_PATTERNS[delimiter].finditer(text[start:end]):
        cell_start = start + cell.end() - len(cell[0].lstrip(" \"'"))
        cells.append((cell_start, cell_start + len(cell[0].strip(" \"'\r"))))
    return cells


def _find_secrets_in_row(text: str, cells: list[TextRange], header: _Header) -> Iterator[TextRange]:
    # A row with a leading index, as pandas prints it, aligns with the header from the right.
    offset = len(cells) - header.column_count
    for column_index, column in header.secret_columns.items():
        for index in {column_index, column_index + offset}:
            if 0 <= index < len(cells):
                start, end = cells[index]
                if _is_secret_cell(text[start:end], column):
                    yield start, end


def _is_secret_cell(cell: str, column: _Column) -> bool:
    if column.min_grade is Grade.NONE:
        return not is_ordinary_value(classify_name(column.name), cell, is_configuration=True)
    return " " not in cell and grade_word(cell) >= column.min_grade


DETECTOR = Detector((CANDIDATE_PREFILTER, _CSV_PREFILTER), find_secret_cells)
