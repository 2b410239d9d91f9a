# Every target installs what it needs first: see scripts/setup.

CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/geminga
CARGO := scripts/cargo
VENV ?= $(CACHE)/venv
COMPAT_DIR ?= $(CACHE)/compat
OPERATE_DIR ?= $(CACHE)/operate
BENCH_DIR ?= $(CACHE)/bench
TARGET_DIR := $(abspath $(or $(CARGO_TARGET_DIR),target))
PYTHON_SOURCE = $(shell find . -name '*.py' -not -path './.*' -not -path './target/*' -not -path '*/tests/*')

.DEFAULT_GOAL := help
.PHONY: help run build test test-rust test-clients compat operate simulate fuzz soak bench bench-metadata lint rust python s3

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-15s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

run: build ## Start a standalone server, with its data in ./data (ARGS adds flags)
	target/release/geminga standalone $(ARGS)

build: rust ## Build the optimised binary, target/release/geminga
	$(CARGO) build --locked --release --package geminga --target-dir target

test: test-rust test-clients ## Run the Rust tests, and those with the official Python client

test-rust: rust ## Run only the Rust tests
	$(CARGO) test --locked --workspace

# --all-targets gives the dependencies the features that they have under `cargo test`, so they are compiled once.
test-clients: rust python s3 ## Run only the tests with the official Python client (ARGS goes to pytest)
	$(CARGO) build --locked --workspace --all-targets
	GEMINGA_BIN="$(TARGET_DIR)/debug/geminga" "$(VENV)/bin/pytest" -n 2 --dist loadfile \
		-m "not soak and not compat and not operate and not bench" $(ARGS)

compat: rust python ## Run Pulsar's and Kafka's clients and tools against three zones (ARGS goes to pytest)
	scripts/compat build "$(COMPAT_DIR)"
	$(CARGO) build --locked --workspace --all-targets
	COMPAT_DIR="$(COMPAT_DIR)" GEMINGA_BIN="$(TARGET_DIR)/debug/geminga" "$(VENV)/bin/pytest" -m "compat and not soak" $(ARGS)

operate: rust python ## Test the console in Chromium, the charts in Kubernetes' API server, and the alerts in Prometheus
	@scripts/setup operate "$(OPERATE_DIR)"
	$(CARGO) build --locked --workspace --all-targets
	OPERATE_DIR="$(OPERATE_DIR)" GEMINGA_BIN="$(TARGET_DIR)/debug/geminga" "$(VENV)/bin/pytest" -m "operate and not soak" $(ARGS)

# Only the workspace's own crates are compiled again. They keep their assertions and overflow checks.
simulate: rust ## Run 100,000 seeds of the simulator (SEEDS and FIRST_SEED choose others)
	SEEDS=$(or $(SEEDS),100000) $(CARGO) test --locked --package geminga-simulation --config profile.dev.opt-level=3 seeds -- --nocapture

fuzz: rust ## Fuzz each parser for 45 s (FUZZ_SECONDS and TARGETS choose otherwise)
	@scripts/setup fuzz
	scripts/fuzz $(or $(FUZZ_SECONDS),45) $(TARGETS)

soak: build python s3 simulate ## Run the long tests and those with deadlines, on the optimised binary (ARGS goes to pytest)
	scripts/compat build "$(COMPAT_DIR)"
	@scripts/setup operate "$(OPERATE_DIR)"
	COMPAT_DIR="$(COMPAT_DIR)" OPERATE_DIR="$(OPERATE_DIR)" GEMINGA_BIN="$(CURDIR)/target/release/geminga" "$(VENV)/bin/pytest" -m soak -rP $(ARGS)

bench: build python ## Measure Geminga beside Pulsar, Kafka and etcd, into target/bench (ARGS=--help lists the parts)
	$(CARGO) build --locked --release --package geminga --package geminga-writes --target-dir target
	scripts/bench build "$(BENCH_DIR)"
	"$(VENV)/bin/python" -m bench --binary target/release/geminga --tools "$(BENCH_DIR)" --out target/bench $(ARGS)

bench-metadata: build python s3 ## Measure lookups, cursors and geo-replication, on the optimised binary (ARGS goes to pytest)
	GEMINGA_BIN="$(CURDIR)/target/release/geminga" "$(VENV)/bin/pytest" -m bench -rP $(ARGS)

lint: rust python ## Check formatting, lints and types
	@scripts/setup linters
	$(CARGO) fmt --all --check
	$(CARGO) fmt --manifest-path fuzz/Cargo.toml --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	"$(VENV)/bin/ruff" format --check .
	"$(VENV)/bin/ruff" check .
	$(if $(PYTHON_SOURCE),"$(VENV)/bin/mypy" --strict $(PYTHON_SOURCE))
	scripts/compat lint "$(COMPAT_DIR)"
	scripts/bench lint "$(BENCH_DIR)"

rust:
	@scripts/setup rust

s3:
	@scripts/setup s3

python:
	@scripts/setup python "$(VENV)"
