# `make demo`, `make test`, `make dist` and `make images` are those that most people need. See CONTRIBUTING.md for the rest.

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
REGISTRY ?= localhost
TOOLS := $(CURDIR)/target/tools
export PATH := $(TOOLS)/python/bin:$(TOOLS)/conda/bin:$(PATH)

# Linked statically, so that they run in an image with nothing else in it.
TRIPLE ?= $(shell rustc -vV | sed -n 's/^host: //p')
# The Cargo profile. What is installed, shipped or measured is a release; the demo and the tests share a quicker build.
export BUILD ?= release
demo test local cluster drill frameworks real-model judge-figures: BUILD = quick
BINARIES = target/$(TRIPLE)/$(BUILD)
STATIC := $(if $(findstring linux,$(TRIPLE)),-C target-feature=+crt-static)
# Every build has these flags, so that each crate is compiled once for each profile.
CARGO_FLAGS = --locked --profile $(BUILD) --target $(TRIPLE)
WITH_FLAGS := RUSTFLAGS='$(STATIC)'
PROGRAMS := mcpfault kubectl-mcpfault mcpfault-demo mcpfault-operator mcpfault-sidecar rmcp-peer
PYTEST = MCPFAULT_BINARIES=$(CURDIR)/$(BINARIES) pytest
SCRIPTS := .ci/run deploy/action/install deploy/action/run deploy/archive deploy/images/build deploy/images/push e2e/build-last-release e2e/cluster e2e/install-tools e2e/run-benchmarks e2e/run-cluster-suite .ci/lint/one-build

.PHONY: demo install wheel test tools lint unit local cluster binaries images push chart dist generate drill bench frameworks real-model judge-figures fuzz

# The programs' build and both suites often leave a core idle, so the Rust tests are compiled meanwhile.
test: lint
	nice -n 19 cargo test --locked --workspace --no-run --quiet & \
	$(MAKE) local cluster; status=$$?; wait $$! && exit $$status
	$(MAKE) unit

# It needs none of the tests' tools.
demo:
	$(WITH_FLAGS) cargo run $(CARGO_FLAGS) --package mcpfault -- demo

# Into Cargo's own directory of programs.
install:
	$(WITH_FLAGS) cargo install --locked --target $(TRIPLE) --path cli

tools:
	@e2e/install-tools $(TOOLS)

# The tools install while clippy runs.
lint:
	cargo fmt --all --check
	rustfmt --edition 2024 --check e2e/fuzz/target.rs e2e/fuzz/http_target.rs
	e2e/install-tools $(TOOLS) & \
	cargo clippy --locked --workspace --all-targets -- -D warnings; status=$$?; wait $$! && exit $$status
	ruff check .ci cli deploy e2e
	ruff format --check .ci cli deploy e2e
	mypy
	pytest -q .ci/lint
	python .ci/lint/cycles.py
	python .ci/lint/links.py
	.ci/lint/one-build
	mypy --python-executable $(TOOLS)/python-mcp1/bin/python --cache-dir target/mypy-mcp1 e2e/agents/langchain_agent.py
	shellcheck $(SCRIPTS)
	helm lint --strict charts/mcpfault deploy/gates/helm
	actionlint .github/workflows/* cli/python/example/.github/workflows/*
	python deploy/generate/main.py --check

unit:
	cargo test --locked --workspace

# The command line and the proxy, against the official SDKs and the conformance suite.
local: tools binaries wheel
	$(PYTEST) -n 4 --dist loadscope e2e/local

cluster: tools binaries
	$(PYTEST:pytest=e2e/run-cluster-suite)

binaries:
	$(WITH_FLAGS) cargo build $(CARGO_FLAGS) --workspace $(PROGRAMS:%=--bin %)

images: binaries
	@$(if $(STATIC),,$(error images need Linux binaries: run this on Linux))
	@deploy/images/build $(BINARIES) $(REGISTRY) $(VERSION)

push: images
	@deploy/images/push $(REGISTRY) $(VERSION)

chart:
	@rm -f dist/mcpfault-*.tgz
	helm package charts/mcpfault --destination dist

# The command line for this machine, as an archive and as a wheel. With `images` and `chart`, that is a release.
dist: wheel
	@deploy/archive $(BINARIES) mcpfault-$(VERSION)-$(TRIPLE)

wheel:
	@e2e/install-tools $(TOOLS) maturin
	@rm -f dist/mcpfault-*.whl
	cd cli/python && $(WITH_FLAGS) $(TOOLS)/maturin/bin/maturin build $(CARGO_FLAGS) --out ../../dist

generate: tools
	UPDATE_GENERATED=1 cargo test --locked --workspace --test generated
	python deploy/generate/main.py

# See docs/reference/rollouts.md.
drill: tools binaries
	DRILL_ROUNDS=20 $(PYTEST:pytest=e2e/run-cluster-suite) -rP -k no_refund_is_paid_twice_or_lost

# PARTS picks some: see docs/internals/performance.md.
bench: PROGRAMS += bench-peer
bench: tools binaries
	MCPFAULT_BINARIES=$(CURDIR)/$(BINARIES) e2e/run-benchmarks $(PARTS)

frameworks: tools binaries
	cd e2e && MCPFAULT_BINARIES=$(CURDIR)/$(BINARIES) python -m harness.behaviour
	cd e2e && MCPFAULT_BINARIES=$(CURDIR)/$(BINARIES) python -m harness.sweeping
	cd e2e && MCPFAULT_BINARIES=$(CURDIR)/$(BINARIES) python -m harness.model_behaviour

# With OPENAI_BASE_URL and MODEL it uses that endpoint, and otherwise serves a small model itself.
# See docs/internals/verdicts.md.
real-model: tools binaries
	$(if $(OPENAI_BASE_URL),,e2e/install-tools $(TOOLS) real-model)
	cd e2e && MCPFAULT_BINARIES=$(CURDIR)/$(BINARIES) python -m real_model $(if $(MODEL),--model '$(MODEL)') $(if $(RUNS),--runs $(RUNS))

# DATA is a file of tau-bench conversations, which is no part of the project. See docs/internals/verdicts.md.
judge-figures: tools binaries
	$(if $(DATA),,$(error give the conversations' file as DATA=PATH))
	cd e2e && MCPFAULT_BINARIES=$(CURDIR)/$(BINARIES) python -m judge_figures '$(abspath $(DATA))'

# Needs `cargo install --locked cargo-fuzz`. The parsers have no unsafe code, so it does without a sanitizer and a nightly compiler.
fuzz:
	cargo fuzz run --fuzz-dir e2e/fuzz --sanitizer none parsers -- -max_total_time=300 -max_len=2048
	cargo fuzz run --fuzz-dir e2e/fuzz --sanitizer none http -- -max_total_time=300 -max_len=512 -dict=e2e/fuzz/http.dict
