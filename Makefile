PYTHON ?= python3
PRESET ?= tutorial
BIN := .venv/bin
READY := .venv/.installed

.PHONY: run tutorial lab test lint install

run: $(READY)  ## Execute the FedBEAL notebook and render it to pages/
	@$(BIN)/fedlib tutorial 2 --preset $(PRESET)

tutorial: $(READY)  ## The same for the whole course
	@$(BIN)/fedlib tutorial --preset $(PRESET)

lab: $(READY)  ## Open the course in JupyterLab, with this environment's kernel
	JUPYTER_PREFER_ENV_PATH=1 PATH="$(CURDIR)/$(BIN):$$PATH" jupyter lab notebooks $(ARGS)

test: $(READY)  ## The tests, which include every notebook at the smoke preset
	$(BIN)/python -m pytest $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

install: $(READY)

$(READY): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -e ".[dev]"
	touch $@
