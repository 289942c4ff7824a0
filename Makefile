# Every target sets up what it needs. Only Python 3.11 to 3.13 and make must be there.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: demo test lint format docs wheel models constraints clean

demo: $(READY)
	$(BIN)/funduswatch demo

# OpenMP's threads wait by spinning, so scikit-learn's fits crawl when the other cores are busy.
test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --dist loadfile $(PYTEST_ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

format: $(READY)
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

docs: $(READY)
	$(BIN)/python docs/measurement_table.py

wheel: $(READY)
	rm -rf dist
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir dist .

# Refits the shipped models on the openly licensed training rows of DATA/manifest.csv and
# DATA/anatomy.csv, into build/models.
# A released version never changes: ship a refit under a new number.
MODELS := service/funduswatch/retina/vessels/models
TRAIN = $(BIN)/funduswatch train --manifest $(DATA)/manifest.csv --credits $(MODELS)/credits.toml \
	--dataset hrf --dataset chase --dataset fives --version $(2) \
	--method $(1) --name $(1) --out build/models/$(1)@$(2).fwm

models: $(READY)
	@test -n "$(DATA)" || { echo "Name the folder of the data sets: make models DATA=FOLDER"; exit 1; }
	$(call TRAIN,cascade,3) --set emphasis=hrf --set trimmed=fives \
		--lesions $(DATA)/anatomy.csv idrid
	$(call TRAIN,icf,1)
	$(call TRAIN,gabor,1)
	$(BIN)/funduswatch train --manifest $(DATA)/anatomy.csv --dataset idrid --dataset hrf \
		--credits service/funduswatch/retina/landmarks/models/credits.toml \
		--method landmarks --name landmarks --version 1 --out build/models/landmarks@1.fwm
	$(BIN)/funduswatch train --manifest $(DATA)/anatomy.csv --dataset hrf \
		--credits service/funduswatch/retina/artery_vein/models/credits.toml \
		--method artery_vein --name artery_vein --version 1 --out build/models/artery_vein@1.fwm

# Pins the newest releases that pyproject.toml allows. Run the tests before committing them.
constraints:
	$(PYTHON) -m venv --clear build/newest
	build/newest/bin/python -m pip install --quiet '.[cluster,dev]'
	build/newest/bin/python -m pip list --format=freeze \
		--exclude funduswatch --exclude pip --exclude setuptools > constraints.txt

clean:
	rm -rf $(VENV) build dist

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info < (3, 14) or sys.exit("Python 3.11 to 3.13 is needed: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[cluster,dev]'
	touch $@
