VENV ?= .venv
BIN := $(VENV)/bin
# uv finds or fetches the Python that .python-version names. Where it is not installed, any python3 can get it.
OWN_UV := .uv/bin/uv
UV ?= $(or $(shell command -v uv),$(OWN_UV))
INSTALL := $(UV) pip install --quiet --compile-bytecode --python $(VENV)

.PHONY: demo test test-full benchmark api

demo: $(VENV)/.installed-serve
	$(BIN)/mutan demo

test: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-full: test $(VENV)/.installed-benchmark $(VENV)/.installed-browser $(VENV)/.installed-docs .venv-cuda/.installed .venv-transformers/.installed
	XLA_FLAGS= $(BIN)/pytest -m slow

api: $(VENV)/.installed-docs
	$(BIN)/pdoc --docformat google --output-directory build/api mutan_jax $(addprefix mutan_jax.,fusion models losses metrics grid)

benchmark: $(VENV)/.installed-benchmark .venv-transformers/.installed
	$(INSTALL) --no-deps block.bootstrap.pytorch==0.1.6 bootstrap.pytorch==0.0.13  # The fusions need no more.
	$(BIN)/python -m benchmarks

$(OWN_UV):
	python3 -m venv .uv
	.uv/bin/pip install --quiet uv

# An environment that was made for another Python is replaced.
$(VENV)/.created: .python-version | $(filter $(OWN_UV),$(UV))
	$(UV) venv --quiet --clear $(VENV)
	touch $@

# One stamp for each extra of pyproject.toml.
$(VENV)/.installed-%: pyproject.toml requirements.txt $(VENV)/.created
	$(INSTALL) --requirement requirements.txt --editable '.[$*]'
	touch $@

# For XLA's GPU compiler. It is apart, so that nothing else looks for a GPU.
.venv-cuda/.installed: pyproject.toml requirements.txt $(VENV)/.created
	$(UV) venv --quiet --clear .venv-cuda
	$(UV) pip install --quiet --compile-bytecode --python .venv-cuda --requirement requirements.txt --editable '.[cuda]' pytest
	touch $@

# The peer of the towers. It needs an older `tokenizers` than we do.
.venv-transformers/.installed: $(VENV)/.created
	$(UV) venv --quiet --clear .venv-transformers
	$(UV) pip install --quiet --compile-bytecode --python .venv-transformers torch==2.16.0 transformers pillow sentencepiece protobuf \
		$(shell grep -o "^httpcore2[^ ]*" requirements.txt)
	touch $@
