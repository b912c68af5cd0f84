PYTHON ?= python3
BIN := .venv/bin
# uv finds or fetches the Python that .python-version names, whichever one runs uv itself.
UV := .tools/bin/uv
# A directory changes when a file is added to it, and the editable install links each file by name.
DIRECTORIES := $(shell find api cli core models state streams web -type d -not -name __pycache__)

# The tests start many processes, and each would compile every module anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-image test-image-offline base-image lint install constraints

demo: install
	$(BIN)/ripplecast demo --out out/demo

test: install
	$(BIN)/pytest --numprocesses 3 --dist worksteal $(ARGS)

# Builds the Dockerfile with buildah, and runs the compose services' commands in the image. Not part of CI.
test-image base-image: export BUILDAH_ISOLATION ?= chroot
test-image: install
	buildah build $(BUILD_OPTIONS) --tag localhost/ripplecast .
	RIPPLECAST_TEST_IMAGE=localhost/ripplecast $(BIN)/pytest tests/packaging/test_compose.py -k image

# The same without a container registry, on a base from debootstrap.
ROOTFS ?= out/rootfs
test-image-offline: BUILD_OPTIONS := --pull-never --from localhost/ripplecast-base
test-image-offline: base-image test-image

base-image: install
	scripts/build_base_image.sh "$$($(BIN)/python -c 'import sys; print(sys.base_prefix)')" $(ROOTFS) localhost/ripplecast-base

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

install: .venv/installed

constraints: $(UV)
	$(UV) pip compile --quiet --universal --upgrade --no-header --no-annotate \
		pyproject.toml --group dev --output-file constraints.txt

.venv/installed: .venv/pyvenv.cfg pyproject.toml constraints.txt $(DIRECTORIES) | $(UV)
	$(UV) pip install --quiet --python $(BIN)/python --constraints constraints.txt --group dev \
		--reinstall-package ripplecast --editable .
	touch $@

.venv/pyvenv.cfg: .python-version | $(UV)
	$(UV) venv --quiet --clear

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/python -m pip install --quiet --disable-pip-version-check uv
