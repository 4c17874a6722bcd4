# Needs only Python 3.11+ and make. uv, the dependencies and the test servers go into .tools/ and .venv/.
PYTHON ?= python3
UV := .tools/uv/bin/uv
RUN := $(UV) run --quiet --locked --all-extras

.PHONY: demo test test-fast lint format bench tools deploy-files

demo: $(UV)
	$(UV) run --quiet --locked --no-dev detector demo $(ARGS)

# Most tests wait on a process or a server, so there are more workers than cores.
test: tools
	$(RUN) pytest --numprocesses 6 --dist worksteal $(ARGS)

test-fast: $(UV)
	$(RUN) pytest --numprocesses auto --maxprocesses 4 --dist worksteal -m "not server and not slow" $(ARGS)

lint: $(UV)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports

format: $(UV)
	$(RUN) ruff check --fix-only .
	$(RUN) ruff format .

bench: $(UV)
	$(RUN) python -m benchmarks $(ARGS)

# After a change to the rules, the alert rules or the dashboard.
deploy-files: $(UV)
	$(RUN) python deploy/refresh.py $(ARGS)

tools: $(UV)
	$(RUN) python -m tests.support.tools

$(UV):
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/pip install --quiet --disable-pip-version-check uv
