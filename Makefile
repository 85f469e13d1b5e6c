PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The version that the tests use. `make TORCH=torch` takes the newest.
TORCH ?= torch==2.16.0

VLLM_VENV ?= .venv-vllm

# pip compiles nothing here, since little of torch is ever imported. What is imported must then be kept.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-vllm check-gpu lint

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml lm_eval_concepts.pth
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile '$(TORCH)' --editable '.[dev]'
	touch $@

# The model's own bfloat16 is several times slower than float32 on most CPUs.
demo: install
	$(BIN)/lm_eval --tasks conceptenrich,sememe_quintuple --model hf --limit 8 \
		--model_args pretrained=HuggingFaceTB/SmolLM2-135M-Instruct,dtype=float32

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

$(VLLM_VENV)/.installed: pyproject.toml tests/install_vllm.py
	$(PYTHON) -m venv $(VLLM_VENV)
	$(VLLM_VENV)/bin/python tests/install_vllm.py
	touch $@

test-vllm: $(VLLM_VENV)/.installed
	$(VLLM_VENV)/bin/pytest tests/test_vllm.py

# Run some parts alone with, for example, PARTS='--checks speed --models gpt2-xl'.
check-gpu: install
	$(BIN)/pip install --quiet trl
	$(BIN)/python benchmarks/check_gpu.py $(PARTS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/vulture
