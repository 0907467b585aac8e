# PYTHON names the interpreter for .venv. By default it is the first Python 3.14 or later on PATH.
# ARGS is passed to pytest or to the benchmark.
BIN := .venv/bin
SERVERS := tests/e2e/servers
PYTEST_PARALLEL := -q -n auto --maxprocesses 4 $(ARGS)

# Packages are installed without bytecode, so that only the modules that are imported get compiled, once.
unexport PYTHONDONTWRITEBYTECODE
PIP_INSTALL := $(BIN)/python -m pip install --quiet --no-compile

# The additional environments are made by uv, which is installed into .venv if it is not on PATH.
export UV := $(shell command -v uv || echo $(BIN)/uv)

.PHONY: demo test test-extended test-browser test-servers test-clients test-oldest test-newest lint benchmark

demo: .venv/installed
	@$(BIN)/lanetrace-otel demo --html-file build/demo.html

test: .venv/installed-dev
	$(BIN)/pytest $(PYTEST_PARALLEL) -m "not extended"

# The cases that take over half a second, and repeated stream modes.
test-extended: .venv/installed-dev
	$(BIN)/pytest $(PYTEST_PARALLEL) -m extended

# The HTML page in a real browser. Needs chromium on PATH.
test-browser: .venv/installed-dev
	$(BIN)/pytest -q $(ARGS) tests/e2e/browser

# Real Jaeger, Collector, Prometheus and LangGraph servers, and other vendors' SDKs.
# Needs Go, npm, and docker-compose or micromamba. The tests mostly wait, so there are more workers than cores.
test-servers: .venv/installed-dev .venv/agent-server/installed .venv/vendors/installed
	$(SERVERS)/install.sh
	$(BIN)/pytest -q -n 3 --dist loadgroup $(ARGS) $(SERVERS)

# The provider clients that are too large for .venv.
test-clients: .venv/clients/installed
	.venv/clients/bin/pytest $(PYTEST_PARALLEL) $(SERVERS)/clients

# The oldest supported OpenTelemetry, on Python 3.14.
test-oldest: $(UV)
	$(call create_environment,.venv/oldest,3.14,--editable '.[test]' --constraints .ci/oldest.txt)
	.venv/oldest/bin/pytest $(PYTEST_PARALLEL) -m "not extended"
	.venv/oldest/bin/pytest $(PYTEST_PARALLEL) $(SERVERS)/test_hosts.py

# The releases that a new installation gets, on Python 3.15.
test-newest: $(UV)
	$(call create_environment,.venv/newest,3.15,--editable '.[test]')
	.venv/newest/bin/pytest $(PYTEST_PARALLEL) -m "not extended"

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/installed $(UV)
	$(BIN)/python benchmark/run.py $(ARGS)

# An existing .venv is kept unless its Python is unsupported or PYTHON names another.
.venv/installed: pyproject.toml
	@if [ -n "$(PYTHON)" ] || ! .ci/find-python $(BIN)/python >/dev/null 2>&1; then \
		python=$$(.ci/find-python $(PYTHON)) && echo "Creating .venv with $$python" && "$$python" -m venv --clear .venv; \
	fi
	@[ -x $(BIN)/pip3 ] || $(BIN)/python -m ensurepip >/dev/null
	$(PIP_INSTALL) --editable .
	@touch $@

.venv/installed-dev: .venv/installed
	$(PIP_INSTALL) --editable '.[dev]'
	@touch $@

$(BIN)/uv: | .venv/installed
	$(PIP_INSTALL) uv

# Arguments: the directory, the Python version, and what to install.
define create_environment
$(UV) venv --quiet --clear --python $(2) $(1)
$(UV) pip install --quiet --python $(1) $(3)
@$(UV) pip freeze --quiet --python $(1) | grep -E '^(deepagents|langchain|langgraph|opentelemetry-sdk)=='
endef

# The LangGraph server has no build for Python 3.15.
.venv/agent-server/installed: pyproject.toml $(SERVERS)/agent_server/requirements.txt | $(UV)
	$(call create_environment,$(@D),3.14,--editable . --requirements $(SERVERS)/agent_server/requirements.txt)
	@touch $@

.venv/vendors/installed: pyproject.toml $(SERVERS)/vendors/requirements.txt | $(UV)
	$(call create_environment,$(@D),3.14,--editable . --requirements $(SERVERS)/vendors/requirements.txt)
	@touch $@

.venv/clients/installed: pyproject.toml $(SERVERS)/clients/requirements.txt | $(UV)
	$(call create_environment,$(@D),3.14,--editable '.[test]' --requirements $(SERVERS)/clients/requirements.txt)
	@touch $@
