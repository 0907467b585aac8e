"""Spans that were read back, and what is derived from them: runs, totals, findings and conversations."""
