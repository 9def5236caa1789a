PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint generate pin bench loadtest interop

run: .venv/.serve  ## Serve on 127.0.0.1:8000, with uploads kept in .store. More flags: make run ARGS="--port 9000"
	$(BIN)/opserve serve --store .store $(ARGS)

test: .venv/.dev .venv/.samples  ## Run the quick tests, or all with ARGS=--whole-sweeps. They need only Python.
	$(BIN)/python -m compileall -q service clients/python/src  # once, and not in each of the servers that the tests start
	$(BIN)/pytest -q -n 2 --dist loadfile $(ARGS)

lint: .venv/.dev  ## Check style, types, the import rules, and that generated files are current.
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m scripts.generate --check

generate: .venv/.dev  ## Write openapi/ and the generated parts of docs/.
	$(BIN)/python -m scripts.generate

interop: .venv/.dev  ## Test against ND4J, nginx and the other languages' clients. See docs/development.md.
	$(BIN)/pytest -q interop $(ARGS)

bench: .venv/.dev .venv/.bench  ## Measure against peers. See docs/performance.md.
	$(BIN)/python -m benchmarks $(ARGS)

loadtest: .venv/.dev  ## Overload servers on loopback. See docs/operations.md.
	$(BIN)/python -m loadtest $(ARGS)

PIN := uv pip compile --quiet pyproject.toml --universal --python-version 3.11 --no-header --no-annotate
pin:  ## Write requirements/ from pyproject.toml. Needs uv.
	$(PIN) --all-extras --group test --group lint -o requirements/dev.txt
	$(PIN) --group bench --constraint requirements/dev.txt -o requirements/bench.txt
	$(PIN) --all-extras --constraint requirements/dev.txt -o requirements/extras.txt
	$(PIN) --extra fast --constraint requirements/dev.txt -o requirements/serve.txt

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.samples: requirements/samples.txt | .venv/.dev
	$(BIN)/python -m pip install --quiet --no-deps --requirement $<
	touch $@

.PRECIOUS: .venv/.%
.venv/.%: requirements/%.txt pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --requirement $< --editable . --editable clients/python
	touch $@
