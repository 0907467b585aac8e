"""A client for a backend's JSON API that keeps credentials on their host and out of messages."""

import base64
import json
import re
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any
from urllib.parse import parse_qsl, unquote, urljoin, urlsplit

import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from lanetrace_otel._views.formatting import format_line
from lanetrace_otel.query._errors import InvalidTraceError, SourceError

CONNECT_TIMEOUT_SECONDS = 5
READ_TIMEOUT_SECONDS = 90  # longer than Jaeger's own query timeout, so that its error arrives
_MAX_REDIRECTS = 5
_MAX_ERROR_LENGTH = 300
_MIN_SECRET_LENGTH = 4
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_RETRY_POLICY = Retry(
    connect=0,
    read=0,
    other=0,
    status=3,
    status_forcelist=(HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.BAD_GATEWAY, HTTPStatus.SERVICE_UNAVAILABLE),
    backoff_factor=0.25,
    retry_after_max=10,
    raise_on_status=False,
)


class ResponseError(SourceError):
    """The backend answered, but not with a JSON object and the status 200."""

    def __init__(self, message: str, status: int, is_json: bool) -> None:
        super().__init__(message)
        self.status = status
        self.is_json = is_json

    @property
    def is_missing_route(self) -> bool:
        """Jaeger answers an unknown route with its UI and the status 200. Proxies and Tempo answer 404 as text."""
        return self.status in (HTTPStatus.OK, HTTPStatus.NOT_FOUND) and not self.is_json


class JsonClient:
    def __init__(self, url: str, headers: Mapping[str, str], max_response_bytes: int) -> None:
        try:
            parts = urlsplit(url)
            is_valid = bool(parts.hostname) and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid:
            raise ValueError("source is not a valid URL; it must have the form http://HOST:PORT")
        self.url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
        self._base_parameters = dict(parse_qsl(parts.query))
        self._max_response_bytes = max_response_bytes
        self._headers = {name: value.strip() for name, value in headers.items()}
        credentials = [unquote(parts.username or ""), unquote(parts.password or "")]
        if any(credentials):
            token = base64.b64encode(":".join(credentials).encode()).decode()
            self._headers = {"Authorization": f"Basic {token}", **self._headers}
        _validate_headers(self._headers)
        secrets = [*credentials, *self._base_parameters.values(), *" ".join(self._headers.values()).split()]
        self._secrets = sorted((secret for secret in secrets if len(secret) >= _MIN_SECRET_LENGTH), key=len)[::-1]
        self._session = requests.Session()
        self._session.mount(f"{parts.scheme}://", HTTPAdapter(max_retries=_RETRY_POLICY))
        self._session.auth = self._add_headers  # this also stops a .netrc file from replacing them

    def close(self) -> None:
        self._session.close()

    def get_json(self, path: str, parameters: Mapping[str, object] | None = None) -> dict[str, Any]:
        url = self.url + path
        try:
            status, body = self._get(url, {**self._base_parameters, **(parameters or {})})
        except requests.RequestException as error:
            raise SourceError(f"cannot read {url}: {self._redact(_describe_failure(error))}") from None
        text = body.decode(errors="replace")  # Tempo can truncate an attribute inside a character
        try:
            document = json.loads(text, parse_constant=str)
        except ValueError, RecursionError:
            document = None
        is_json = isinstance(document, dict)
        if status == HTTPStatus.OK and is_json:
            return dict(document)
        explanation = "the body is not a JSON object" if status == HTTPStatus.OK else _find_explanation(document, text)
        message = f"{url} answered with status {status}" + (f": {self._redact(explanation)}" if explanation else "")
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            message += ". Pass credentials or a tenant with --header or LANETRACE_OTEL_SOURCE_HEADERS"
        raise ResponseError(message, status, is_json)

    def _get(self, url: str, parameters: dict[str, Any]) -> tuple[int, bytes]:
        timeout = (CONNECT_TIMEOUT_SECONDS, READ_TIMEOUT_SECONDS)
        target = url
        for _ in range(_MAX_REDIRECTS):
            with self._session.get(
                target, params=parameters, timeout=timeout, stream=True, allow_redirects=False
            ) as response:
                if not response.is_redirect:
                    return response.status_code, self._read_body(url, response)
                target = urljoin(response.url, response.headers["location"])
                parameters = {}
            if _get_origin(target) != _get_origin(url):
                origin = self._redact(_get_origin(target))
                raise SourceError(
                    f"{url} answered with status {response.status_code}, a redirect to {origin}. "
                    "Redirects to another host are not followed; if that is the backend, use it as the source"
                )
        raise SourceError(f"{url} redirected more than {_MAX_REDIRECTS} times")

    def _read_body(self, url: str, response: requests.Response) -> bytes:
        body = bytearray()
        for chunk in response.iter_content(2**16):
            body += chunk
            if len(body) > self._max_response_bytes:
                raise InvalidTraceError(f"the response of {url} exceeds {self._max_response_bytes / 2**20:g} MiB")
        return bytes(body)

    def _add_headers(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers.update({"Accept": "application/json", **self._headers})
        return request

    def _redact(self, text: str) -> str:
        """A server can quote a request's credentials in its error."""
        for secret in self._secrets:
            text = text.replace(secret, "[masked]")
        return format_line(text, _MAX_ERROR_LENGTH)


def _validate_headers(headers: Mapping[str, str]) -> None:
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name):
            raise ValueError("a header name may contain only letters, digits and punctuation such as - and _")
        if not (value.isascii() and value.isprintable()):
            raise ValueError(f"the value of the header {name} must be printable ASCII")


def _get_origin(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}".lower()


def _find_explanation(document: Any, text: str) -> str:
    match document:
        case {"error": {"message": message}} | {"error": str(message)} | {"message": message}:
            return str(message)
    return "" if text.lstrip().startswith("<") else text.strip()


def _describe_failure(error: BaseException) -> str:
    """Return the innermost cause. The outer exceptions quote the request's URL."""
    while (cause := error.__cause__ or error.__context__) is not None:
        error = cause
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
