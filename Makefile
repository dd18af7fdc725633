PYTHON ?= python3
BIN := .venv/bin
INSTALL := -m pip install --quiet --constraint constraints.txt
# OPTIONS go to benchmarks/headline.py.
OPTIONS ?=
# For bench-data. docs/benchmarks.md describes these directories.
DATA ?=
PHOTOS ?=
CASES ?= not extra

.PHONY: demo setup test test-all docs bench bench-data paper

demo: .venv/.core  ## Train a policy and score it in a new process
	out=runs/demo-$$(date +%Y%m%d-%H%M%S); \
	$(BIN)/rollick train CartPole-v1 --out $$out && $(BIN)/rollick eval $$out

setup: .venv/.all  ## Build .venv with every extra

test: .venv/.all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadgroup -m "$(CASES)"

test-all:  ## Also the cases that do not fit in a quarter of an hour
	$(MAKE) test CASES=

docs: .venv/.all  ## Build the manual as a site. A broken link, or a page that the README lacks, fails
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning -d build/doctrees docs build/site
	@echo Open build/site/index.html

bench: .venv/.all .venv-peers/.all  ## Hours the first time; stored results of the peers are reused
	$(BIN)/python benchmarks/headline.py $(OPTIONS)
	$(BIN)/python $(INSTALL) gymnasium-robotics highway-env minatar popgym
	$(BIN)/python benchmarks/family.py
	$(BIN)/python benchmarks/compiled.py
	$(BIN)/python benchmarks/steady.py
	$(BIN)/python benchmarks/solvers.py
	$(BIN)/python benchmarks/gomoku.py speed
	$(BIN)/python benchmarks/gomoku.py match
	$(BIN)/python benchmarks/gomoku.py match --size 15
	$(BIN)/python benchmarks/bandits.py speed scale coverage
	$(BIN)/python benchmarks/grid.py
	$(BIN)/python benchmarks/dispatch.py
	$(BIN)/python benchmarks/decisions.py . games
	$(BIN)/python benchmarks/frames.py
	$(BIN)/python benchmarks/pong.py
	$(BIN)/python $(INSTALL) --no-deps --requirement benchmarks/requirements-scores.txt
	$(BIN)/python benchmarks/scores.py
	$(BIN)/python benchmarks/scores.py --final
	$(BIN)/python benchmarks/constraints.py
	$(BIN)/python benchmarks/footprint.py
	$(BIN)/python benchmarks/keeping.py
	$(BIN)/python benchmarks/serving.py
	$(BIN)/python benchmarks/cluster.py scaling returns costs race
	$(BIN)/python benchmarks/timings.py
	$(BIN)/rollick site play --growth 0.05 --shift 0.5 --seed 1 --animate docs/game.gif --replace
	$(MAKE) paper

bench-data: .venv/.all .venv-peers/.all  ## The benchmarks on public data that you have fetched
	$(if $(DATA)$(PHOTOS),,$(error Give DATA=DIRECTORY or PHOTOS=DIRECTORY, as docs/benchmarks.md describes))
ifneq ($(DATA),)
	$(BIN)/python benchmarks/bandits.py regret pipeline --data "$(DATA)"
	$(BIN)/python benchmarks/decisions.py "$(DATA)" plans triage refer lookup fashion
endif
ifneq ($(PHOTOS),)
	$(BIN)/python benchmarks/codec.py "$(PHOTOS)" classifying
	$(BIN)/python benchmarks/codec.py "$(PHOTOS)" detecting
endif
	$(BIN)/python benchmarks/report.py

paper: .venv/.all .venv-peers/.all  ## The multi-task paper's experiments, in about half an hour
	$(BIN)/python $(INSTALL) pybullet_envs_gymnasium
	$(BIN)/python benchmarks/paper.py
	$(BIN)/python benchmarks/report.py

.venv/.core: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python $(INSTALL) --editable .
	touch $@

.venv/.all: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python $(INSTALL) --no-compile --editable ".[atari,box2d,cluster,codec,databases,docs,grid,gymnax,mlflow,mujoco,nas,onnx,report,serve,tensorboard,dev]"
	touch $@ .venv/.core

.venv-peers/.all: benchmarks/requirements.txt constraints.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python $(INSTALL) --requirement benchmarks/requirements.txt
	.venv-peers/bin/python $(INSTALL) --no-deps obp==0.4.1
	touch $@
