PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
TOOLS := $(VENV)/tools
PYTEST = PATH="$(abspath $(TOOLS))/bin:$$PATH" env -u PYTHONDONTWRITEBYTECODE $(BIN)/pytest
PROTOC = $(BIN)/python -m grpc_tools.protoc -Iproto \
	--plugin=protoc-gen-mypy=$(BIN)/protoc-gen-mypy

.PHONY: demo test test-long lint stubs data tools faults benchmark containers cluster lock

demo: $(VENV)/.train data  ## Train, serve and evaluate
	$(BIN)/sartor demo

test: lint data tools  ## Everything that CI runs
	$(PYTEST) --numprocesses=2 --dist=loadfile

test-long: lint data tools  ## Also the slow tests, and those that download 1.5 GB
	$(PYTEST) --long

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	@fresh=$$(mktemp -d) && trap 'rm -r $$fresh' EXIT && $(MAKE) -s stubs OUT=$$fresh && \
	for stub in $$(cd $$fresh && find . -type f); do \
		cmp $$fresh/$$stub proto/$$stub || { echo "Stale stubs: run make stubs"; exit 1; }; \
	done

OUT ?= proto
stubs: $(VENV)/.dev  ## Generate the Python stubs from the proto files
	$(PROTOC) --python_out=$(OUT) --mypy_out=quiet:$(OUT) proto/sartor/*/*.proto
	$(PROTOC) --plugin=protoc-gen-mypy_grpc=$(BIN)/protoc-gen-mypy_grpc \
		--grpc_python_out=$(OUT) --mypy_grpc_out=quiet:$(OUT) proto/sartor/v1/*.proto

faults: $(VENV)/.dev data  ## The long forms of the fault suite
	$(BIN)/pytest tests/faults --long -s

benchmark: $(VENV)/.dev data  ## Measure Sartor against its peers
	$(call apt_install,nghttp2-client iproute2,command -v h2load && command -v ip)
	$(BIN)/python -m benchmarks.serving $(ARGS)

containers: $(VENV)/.dev data  ## Build the images and run docker-compose.yml
	@docker info >/dev/null 2>&1 || { $(call apt_install,docker.io,command -v dockerd) && \
		{ $(call apt_install,debootstrap iproute2,command -v debootstrap && command -v ip); }; }
	$(BIN)/pytest tests/containers --containers -s

cluster: $(VENV)/.dev data  ## Run the manifests as real pods, in namespaces of their own; as root
	@$(call apt_install,docker.io debootstrap iproute2 iptables containernetworking-plugins gcc,\
		command -v dockerd && command -v debootstrap && command -v gcc && test -d /usr/lib/cni)
	$(BIN)/pytest tests/containers/test_pods.py --containers --cluster -s

lock: | $(BIN)/pip  ## Pin the images' dependencies; ARGS=--upgrade takes newer ones
	$(BIN)/pip install -q 'uv>=0.14'
	PATH="$(abspath $(BIN)):$$PATH" deploy/lock.sh $(ARGS)

FETCH = $(BIN)/python -c "import sys, sartor_core.datasets as data; sys.tracebacklimit = 0; \
	data.load('fashion-mnist', 'train'); data.load('fashion-mnist', 'test')"

data: $(VENV)/.train
	@$(FETCH) || { $(call apt_install,dataset-fashion-mnist,false); $(FETCH); }

# The real clients that the tests use. A test whose program is missing is skipped, and says so.
tools: | $(BIN)/pip
	@$(call apt_install,chromium,command -v chromium || command -v google-chrome)
	@$(call apt_install,npm,command -v npm)
	@$(call apt_install,qemu-user,command -v qemu-x86_64)
	@$(call have,grpcurl) || ! command -v micromamba >/dev/null || \
		micromamba create -qy -p $(abspath $(TOOLS))/conda -c conda-forge grpcurl
	@mkdir -p $(TOOLS)/bin && ln -sf ../conda/bin/grpcurl ../debian/usr/sbin/nginx \
		../debian/usr/bin/prometheus $(TOOLS)/bin
	@$(call apt_unpack,nginx)
	@$(call apt_unpack,prometheus)
	@$(call have,grpcurl) || echo "grpcurl is missing: install it, or micromamba, to run its tests"

have = { command -v $(1) || test -x $(TOOLS)/bin/$(1); } >/dev/null

# Installs the Debian packages $(1) unless the check $(2) passes or there is no apt.
SUDO = $(if $(filter 0,$(shell id -u)),,sudo)
apt_install = ($(2)) >/dev/null || ! command -v apt-get >/dev/null || \
	{ $(SUDO) apt-get update -qq && $(SUDO) apt-get install -y -qq $(1); }

# Unpacks a server's package into $(TOOLS), since installing it would also start it.
apt_unpack = $(call have,$(1)) || ! command -v apt-get >/dev/null || { $(SUDO) apt-get update -qq && \
	cd $(TOOLS) && apt-get download -qq $(1) && dpkg -x $(1)_*.deb debian && rm $(1)_*.deb; }

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# PyPI's torch for Linux is a CUDA build of several gigabytes, which is of no use without the GPU.
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
$(VENV)/.torch: | $(BIN)/pip
	@test "$$(uname)" != Linux || nvidia-smi >/dev/null 2>&1 || \
		PIP_CONFIG_FILE=/dev/null $(BIN)/pip --isolated install -q --retries 1 --timeout 10 \
			--index-url $(TORCH_INDEX) torch torchvision 2>/dev/null || \
		echo "Cannot get torch's CPU build from $(TORCH_INDEX), so PyPI's will be installed."
	@touch $@

$(VENV)/.train: pyproject.toml | $(VENV)/.torch
	$(BIN)/pip install -q -e '.[train]'
	@touch $@

$(VENV)/.dev: $(VENV)/.train
	$(BIN)/pip install -q -e '.[dev]'
	@touch $@
