"""Prefilters save time, and never change a result."""

import re

import pytest

from lanetrace_otel._masking.keywords import find_keywords
from lanetrace_otel._masking.prefilter import Prefilter, build_trie_pattern, iter_matches
from lanetrace_otel._masking.scanner import DETECTORS, find_secrets, run_detectors
from support.masking_forms import SECRETS_BY_TYPE, read_forms


@pytest.mark.parametrize("name", [pytest.param("secret", marks=pytest.mark.extended), "missed", "ordinary"])
def test_prefilters_skip_no_detector_that_finds_a_secret(name):
    secrets = ("swordfish", *SECRETS_BY_TYPE.values())
    texts = {form.replace("§", secret) for form in read_forms(name) for secret in secrets if "\x1b" not in form}
    assert len(texts) > 100
    assert [text for text in texts if find_secrets(text) != run_detectors(DETECTORS, text, frozenset())] == []


def test_keywords_are_found_at_every_offset_in_a_window():
    text = "a recovery code, كلمة المرور, dbPat and getConnection"
    for offset in range(130):
        padded = " " * offset + text
        assert len(find_keywords(padded)) == 4


def test_iter_matches_equals_finditer():
    pattern = re.compile(r"\bkey\b")
    text = "".join("." * gap + "key monkey " for gap in range(150))
    matches = iter_matches(pattern, text, Prefilter(pattern.pattern), text)
    assert [match.span() for match in matches] == [match.span() for match in pattern.finditer(text)]


def test_trie_pattern_matches_exactly_its_literals():
    literals = ["pass", "passw", "pat", "log in", "a.b"]
    pattern = re.compile(build_trie_pattern(literals))
    assert [word for word in [*literals, "pa", "pas", "axb", ""] if pattern.fullmatch(word)] == literals
