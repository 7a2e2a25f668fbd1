PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOWEST ?= .venv-lowest
LOWEST_TESTS := tests/config tests/tables/test_table.py tests/web/test_probes.py \
	tests/web/test_access.py tests/mqtt/test_internals.py tests/test_times.py \
	tests/model/test_saving.py::test_a_hand_set_hmmlearn_model_takes_names \
	tests/model/test_saving.py::test_every_family_comes_back_exactly \
	tests/cli/test_decode.py::test_a_b_b \
	tests/cli/test_decode.py::test_interleaved_streams_agree_with_hmmlearn \
	tests/cli/test_fit.py::test_files_and_streams_are_sequences_and_empty_labels_are_unknown \
	tests/cli/test_fit.py::test_a_start_is_improved \
	tests/service/test_daemon.py::test_decodes_and_stops_cleanly \
	tests/service/test_daemon.py::test_the_embedded_broker

.PHONY: demo test test-lowest lint bench clean

demo: $(VENV)/installed
	$(BIN)/streamhmm demo $(ARGS)

test: $(VENV)/installed-test
	$(BIN)/pytest --numprocesses 2 $(ARGS)

test-lowest: $(LOWEST)/installed
	$(LOWEST)/bin/pytest $(LOWEST_TESTS) $(ARGS)

lint: $(VENV)/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

clean:
	rm -rf $(VENV) $(LOWEST) .hypothesis .*_cache

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable .
	touch $@

$(VENV)/installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@

# Each dependency is pinned to its lower bound, so a bound must name a release that exists.
$(LOWEST)/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(LOWEST)
	$(PYTHON) -c 'import tomllib; project = tomllib.load(open("$<", "rb"))["project"]; \
	print("\n".join(project["dependencies"]).replace(">=", "=="))' > $(LOWEST)/pins.txt
	! grep -v == $(LOWEST)/pins.txt
	$(LOWEST)/bin/python -m pip install --quiet --no-compile --constraint $(LOWEST)/pins.txt \
		--editable . hmmlearn hypothesis pandas pytest pytest-asyncio pytest-timeout
	touch $@
