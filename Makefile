# Needs Python 3.11 or later and make. Each target installs what it lacks into $(VENV).

VENV ?= .venv
PYTHON ?= $(shell for p in python3 python3.14 python3.13 python3.12 python3.11 python; do \
	$$p -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$p && break; done)
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

# The task reaches the program through the environment, so neither make nor a shell expands it.
TASK ?= What is 1234 * 5678?
override TASK := $(value TASK)
export TASK
MAKEOVERRIDES :=

.PHONY: demo test test-backends test-cluster test-live drill drill-restarts simulate soak fuzz bench lint docs setup constraints

demo: $(VENV)/.demo
	@printf %s "$$TASK" | $(BIN)/fourfold run -

# Tests start many interpreters, which would each compile the package where none may write bytecode.
test: setup
	@$(BIN)/python -m compileall -q fourfold
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

# Exports each strategy's trace to real Phoenix and Jaeger. It needs bubblewrap and micromamba.
test-backends: setup
	.ci/with-backends $(BIN)/python -m pytest tests/backends/check_backends.py

# Kills runs at 200 random points and resumes them, on SQLite and on a temporary PostgreSQL.
drill: setup
	.ci/with-postgres $(BIN)/python tests/drill.py 200

# Sends 1,000 runs with writes through ten rolling restarts, a 20-second outage and a rate limit.
drill-restarts: setup
	.ci/with-postgres $(BIN)/python tests/restarts.py 1000 10 20

# Plays random histories of crashes, approvals and deploys. It takes COUNT= and SEED=.
simulate: setup
	PYTHONPATH=tests $(BIN)/python -m simulation $(or $(COUNT),100000) $(SEED)

# Puts 200 runs through killed, frozen and stopped workers, and restarts of Temporal and PostgreSQL.
test-cluster: setup
	env -u FOURFOLD_TEST_POSTGRES .ci/with-postgres .ci/with-temporal $(BIN)/python tests/cluster.py 200

# A few cheap calls to each provider whose key is set.
test-live: setup
	$(BIN)/python -m pytest tests/live/check_providers.py

soak: setup
	$(BIN)/python tests/soak.py 100000

fuzz: setup
	$(INSTALL) atheris
	$(BIN)/python tests/fuzz.py

# Prints the tables of docs/performance.md. It needs uv, and a machine with nothing else to do.
bench:
	.ci/with-postgres .ci/with-temporal benchmarks/all.sh .venv-bench

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy examples tests/user_types.py
	$(BIN)/lint-imports

# Builds the manual into site/. A broken link or anchor fails it.
docs: $(VENV)/.docs
	$(BIN)/zensical build --clean
	@echo "To read it: $(BIN)/python -m http.server --bind 127.0.0.1 --directory site"

setup: $(VENV)/.dev

# For maintainers, after a change of dependencies. It needs uv, and keeps the pins that still fit.
constraints:
	uv pip compile pyproject.toml --quiet --universal --python-version 3.11 --all-extras \
		--group dev --group docs --no-header --no-annotate --output-file constraints.txt

$(VENV)/pyvenv.cfg:
	$(or $(PYTHON),$(error fourfold needs Python 3.11 or later: name it with PYTHON=/path/to/python)) -m venv $(VENV)

# An environment that uv made has no pip, and an old pip knows no dependency groups.
$(VENV)/.pip: | $(VENV)/pyvenv.cfg
	@$(BIN)/python -m pip --version >/dev/null 2>&1 || $(BIN)/python -m ensurepip >/dev/null
	$(INSTALL) 'pip>=25.1'
	@touch $@

$(VENV)/.demo: pyproject.toml constraints.txt | $(VENV)/.pip
	$(INSTALL) -e '.[chat,local,otlp,report]'
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(VENV)/.pip
	$(INSTALL) -e '.[all]' --group dev
	@touch $@ $(VENV)/.demo

$(VENV)/.docs: pyproject.toml constraints.txt | $(VENV)/.pip
	$(INSTALL) --group docs
	@touch $@
