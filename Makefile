PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check
CORE := src/pydwfl/native/_core.abi3.so
NATIVE := $(shell find src/pydwfl/native -name '*.[ch]' -o -name '*.cdef')
DEMO := examples/demo/perf.data --symfs examples/demo/sysroot

.PHONY: build demo test lint bench dist check-dist clean

build: $(CORE)

demo: $(CORE)
	$(BIN)/python -m pydwfl unwind $(DEMO) --quiet | head -n 17
	$(BIN)/python -m pydwfl unwind $(DEMO) --format folded
	@mkdir -p build
	$(BIN)/python -m pydwfl unwind $(DEMO) --quiet -o build/demo.html

test: .venv/dev $(CORE)
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist loadfile

lint: .venv/dev
	CFLAGS=-Werror $(BIN)/python build_dwfl.py
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: .venv/dev $(CORE)
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest benchmarks --timeout=0 --benchmark-quiet

dist: .venv/dist
	$(BIN)/python .ci/dist.py $(if $(ELFUTILS),--elfutils $(ELFUTILS))

check-dist: dist
	$(BIN)/python .ci/check_dist.py $(PYTHONS)

clean:
	rm -rf .venv build dist $(CORE)

# Installing compiles the extension module too.
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(PIP) hatchling --editable .
	touch $@ $(CORE)

.venv/dev .venv/dist: .venv/installed
	$(PIP) --editable '.[$(@F)]'
	touch $@

$(CORE): $(NATIVE) build_dwfl.py build_stub.py | .venv/installed
	$(BIN)/python build_dwfl.py
