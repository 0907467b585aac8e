"""Detects which backend answers at a URL."""

from collections.abc import Mapping
from http import HTTPStatus

from lanetrace_otel.query._backend import Backend
from lanetrace_otel.query._errors import SourceError
from lanetrace_otel.query._http import JsonClient, ResponseError
from lanetrace_otel.query._jaeger import SERVICES_PATH, Jaeger
from lanetrace_otel.query._source import Listener, ReadLimits
from lanetrace_otel.query._tempo import ANY_RUN_SELECTOR, SEARCH_PATH, Tempo

_PROBES: tuple[tuple[type[Backend], str, dict[str, object]], ...] = (
    (Jaeger, SERVICES_PATH, {}),
    (Tempo, SEARCH_PATH, {"q": ANY_RUN_SELECTOR, "limit": 1}),
)


def connect_backend(url: str, headers: Mapping[str, str], listener: Listener, limits: ReadLimits) -> Backend:
    client = JsonClient(url, headers, limits.max_document_bytes)
    try:
        return _detect_backend_class(client)(client, listener, limits)
    except BaseException:
        client.close()
        raise


def _detect_backend_class(client: JsonClient) -> type[Backend]:
    errors = []
    for backend_class, path, parameters in _PROBES:
        try:
            client.get_json(path, parameters)
        except ResponseError as error:
            errors.append(error)
        else:
            return backend_class
    for failure in errors:
        if failure.status not in (HTTPStatus.OK, HTTPStatus.NOT_FOUND):
            raise failure
    raise SourceError(
        f"{client.url} is not the query URL of Jaeger (port 16686) or Tempo (port 3200), or its base path is wrong: "
        f"{errors[0]}"
    )
