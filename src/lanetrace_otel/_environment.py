"""Settings as people type them, in options and in environment variables."""

import os
import re
from collections.abc import Mapping
from typing import Any

from lanetrace_otel._framework.introspection import get_raw_environment

_QUOTED = re.compile(r"""(["'])(?!.*\1\s*,\s*\1)(.*)\1""", re.DOTALL)  # but not a list such as "a","b".
_cached_environment: tuple[dict[Any, Any], dict[str, str]] = ({}, {})


def clean_setting(text: str) -> str:
    """Remove the spaces, line ends and quotes that env files leave around `text`."""
    quoted = _QUOTED.fullmatch(text.strip())
    return (quoted[2] if quoted else text).strip()


def get_env_string(name: str) -> str:
    return clean_setting(value) if (value := os.environ.get(name)) else ""


def get_environment() -> Mapping[str, str]:
    """Return a copy of the environment, which is the same object until the environment changes."""
    global _cached_environment
    raw_copy, decoded = _cached_environment
    if (raw := get_raw_environment()) != raw_copy:
        raw_copy = dict(raw)
        decoded = {os.fsdecode(name): os.fsdecode(value) for name, value in raw_copy.items()}
        _cached_environment = raw_copy, decoded
    return decoded
