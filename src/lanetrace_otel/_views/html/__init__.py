"""A trace or a thread as one self-contained HTML page."""

from lanetrace_otel._views.html.page import render_notebook_frame, render_page

__all__ = ["render_notebook_frame", "render_page"]
