PYTHON ?= python3
BIN := .venv/bin
export ORT_DISABLE_TELEMETRY := 1

.PHONY: install demo test lint bench bench-gpu

install: .venv/installed

.venv/installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[cluster,dicom,heic,transformers,examples,dev]"
	touch $@

demo: install
	$(BIN)/mcdcli score sample_models/digits/digits.onnx sample_models/digits/images --format table
	$(BIN)/mcdcli score sample_models/cancer/cancer.onnx sample_models/cancer/patients.csv --format table
	$(BIN)/mcdcli score sample_models/diabetes/diabetes.onnx sample_models/diabetes/patients.csv --format table

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict mcdcli
	$(BIN)/lint-imports

# The peers get an environment of their own, with the same torch as ours.
.venv-peers/installed: benchmarks/peers.txt .venv/installed
	test -x .venv-peers/bin/pip || $(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet -r benchmarks/peers.txt $$($(BIN)/pip freeze | grep -E '^torch(vision)?==')
	touch $@

bench: .venv-peers/installed
	$(BIN)/python -m benchmarks.speed --peers .venv-peers/bin/python $(ARGS)

bench-gpu: .venv-peers/installed
	$(BIN)/python -m benchmarks.gpu --peers .venv-peers/bin/python $(ARGS)
