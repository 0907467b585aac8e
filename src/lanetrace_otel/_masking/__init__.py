"""Finds secrets in text and replaces them. `scanner` has the list of detectors."""

from lanetrace_otel._masking.keywords import is_secret_key
from lanetrace_otel._masking.known_values import MASK
from lanetrace_otel._masking.masker import mask_text, sanitize_name
from lanetrace_otel._masking.media import build_blob_part, build_media_uri_part

__all__ = ["MASK", "build_blob_part", "build_media_uri_part", "is_secret_key", "mask_text", "sanitize_name"]
