"""The `lanetrace-otel` command. Each subcommand is a module with a `run` function, imported only when it is used."""

import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence

from lanetrace_otel._cli.arguments import build_parser
from lanetrace_otel._views.formatting import replace_unprintable
from lanetrace_otel.query import NotFoundError, SourceError

_EXIT_FAILURE = 1
_EXIT_BAD_INPUT = 2
_EXIT_BROKEN_PIPE = 141  # as for SIGPIPE, which Windows lacks
_MODULES = {"list": "list_runs"}  # where the module's name differs from the subcommand's


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        try:
            return _run_command(arguments)
        finally:
            sys.stdout.flush()
    except BrokenPipeError:  # as from `| head`; the flush at exit must not fail again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _EXIT_BROKEN_PIPE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except (NotFoundError, SourceError, ValueError, OSError, ImportError) as error:
        print(f"lanetrace-otel: {replace_unprintable(str(error))}", file=sys.stderr)
        return _EXIT_FAILURE if isinstance(error, NotFoundError | SourceError) else _EXIT_BAD_INPUT


def _run_command(arguments: Sequence[str] | None) -> int:
    options = vars(build_parser().parse_args(arguments))
    command = options.pop("command")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Redirected output is a file for another program, such as an HTML page that declares UTF-8.
        encoding = None if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="replace", line_buffering=True)
    module = importlib.import_module(f"{__name__}.{_MODULES.get(command, command)}")
    return int(module.run_command(**options))
