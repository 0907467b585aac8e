"""The virtual environments of the workers. uv creates them in a cache outside the checkout."""

import functools
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
PYTHON_VERSION = "3.15"
BASELINE_COMMIT = "1649d1045919a07670345900e4fa0696d66c9dde"  # Release 0.2.0.
# Every environment gets the versions of these that the checkout's environment has.
SHARED_PACKAGES = (
    "deepagents",
    "langchain",
    "langchain-core",
    "langgraph",
    "langsmith",
    "opentelemetry-exporter-otlp-proto-http",
    "opentelemetry-sdk",
    "pydantic",
)
_CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "lanetrace-otel/benchmark"


class Environments:
    """With `upgrade`, an existing environment is brought to the latest releases."""

    def __init__(self, upgrade):
        self._install_options = ["--upgrade"] if upgrade else []
        self._interpreters = {}

    def get_interpreter(self, requirement=None):
        """Returns the interpreter that has `requirement`, or the checkout's package for `None`."""
        if requirement not in self._interpreters:
            self._interpreters[requirement] = self._install(requirement)
        return self._interpreters[requirement]

    def get_versions(self, requirement=None):
        lines = _run_uv("pip", "list", "--format", "freeze", "--python", self.get_interpreter(requirement)).split()
        return dict(line.split("==") for line in lines)

    @functools.cached_property
    def _shared_requirements(self):
        versions = self.get_versions()
        return [f"{package}=={versions[package]}" for package in SHARED_PACKAGES]

    def _install(self, requirement):
        arguments = [requirement, *self._shared_requirements] if requirement else ["--editable", CHECKOUT]
        cache_key = hashlib.sha256(f"{requirement or CHECKOUT} {PYTHON_VERSION}".encode()).hexdigest()[:12]
        directory = _CACHE_DIRECTORY / cache_key
        interpreter = directory / "bin/python"
        if not interpreter.exists():
            print(f"Creating an environment for {requirement or CHECKOUT}", file=sys.stderr)
            _run_uv("venv", "--clear", "--python", PYTHON_VERSION, directory)
        _run_uv("pip", "install", "--python", interpreter, *self._install_options, *arguments)
        return interpreter


def _run_uv(*arguments):
    executable = os.environ.get("UV") or shutil.which("uv")
    if not executable:
        sys.exit("The benchmark needs uv on PATH. `make benchmark` installs it.")
    return subprocess.run([executable, "--quiet", *arguments], stdout=subprocess.PIPE, text=True, check=True).stdout
