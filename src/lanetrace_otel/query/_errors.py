"""The exceptions that reading can raise. Their messages contain no credentials."""


class SourceError(Exception):
    """A file could not be read, or a backend was unreachable or answered with an error."""


class NotFoundError(LookupError):
    """The source has no such trace or thread."""


class InvalidTraceError(ValueError):
    """The data is malformed, or exceeds a size limit."""
