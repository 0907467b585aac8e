"""Runs the command line in this process."""

import contextlib
import io
import json
import sys
from pathlib import Path
from typing import NamedTuple

from lanetrace_otel._cli import main

EXECUTABLE = Path(sys.executable).with_name("lanetrace-otel")


class CommandResult(NamedTuple):
    status: int
    stdout: str
    stderr: str

    def parse_json(self):
        assert self.status == 0, self.stderr
        return json.loads(self.stdout)


def run_command(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as stdout, contextlib.redirect_stderr(io.StringIO()) as stderr:
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as exit_request:
            status = exit_request.code
    return CommandResult(status, stdout.getvalue(), stderr.getvalue())
