# Needs only python3 and make. Everything else is installed under .tools/ and .venv/.
export AWS_EC2_METADATA_DISABLED := true
export SAM_CLI_TELEMETRY := 0

UV := .tools/bootstrap/bin/uv
PYTHON := .tools/python/bin/python3.13
SAM := .tools/sam/bin/sam
BIN := .venv/bin

.PHONY: install demo test slow-tests lint bench soak build wheels deploy

install: .venv/.synced

demo: install
	$(BIN)/spotkeeper demo

test: install
	$(BIN)/pytest -q -n 6 --dist loadgroup # more workers than cores, since the tests mostly wait

bench: install
	$(BIN)/python -m bench $(TOPICS)

soak: install
	$(BIN)/python -m soak

REAL_NODES := tests/sandbox/slow_kubelets.py tests/sandbox/slow_real_nodes.py
# Each of these needs both cores.
ALONE := tests/capacity/slow_large_group.py tests/guard/slow_drainers.py
slow-tests: install build wheels
	$(BIN)/pytest -q -n 4 --dist loadgroup $(filter-out $(REAL_NODES) $(ALONE),$(wildcard tests/*/slow_*.py))
	$(BIN)/pytest -q $(ALONE)

build: $(SAM)
	$(SAM) build

# For the test of the manual's commands, which may download nothing.
wheels: | $(UV)
	.tools/bootstrap/bin/pip download --quiet --disable-pip-version-check --dest .tools/wheels . hatchling

deploy: build
	$(SAM) deploy $(if $(NODE_ROLE_ARNS),--parameter-overrides NodeRoleArns=$(NODE_ROLE_ARNS))

lint: install $(SAM)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(SAM) validate --lint --region us-east-1
	$(SAM) validate --lint --region us-east-1 -t examples/dns/template.yaml

$(UV):
	python3 -m venv .tools/bootstrap
	.tools/bootstrap/bin/pip install --quiet --disable-pip-version-check uv py-rattler

$(PYTHON): | $(UV)
	.tools/bootstrap/bin/python scripts/install_python.py "$(CURDIR)/.tools/python"

.venv/.synced: pyproject.toml uv.lock | $(PYTHON)
	$(UV) sync --quiet --locked --all-extras --compile-bytecode --python $(PYTHON)
	touch $@

# The SAM CLI pins its libraries, so it lives apart.
$(SAM): | $(PYTHON)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) .tools/sam
	$(UV) pip install --quiet --python .tools/sam aws-sam-cli

cluster/spotpool.yaml: layers/core/spotkeeper/settings.py scripts/spotpool_definition.py | install
	$(BIN)/python scripts/spotpool_definition.py > $@

docs/demo.svg: | install
	$(BIN)/python scripts/demo_picture.py
