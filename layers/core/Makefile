# `sam build` runs this from the repository's root, whose Makefile installs uv and Python 3.13.
include Makefile

.PHONY: build-CoreLayer
build-CoreLayer: | $(PYTHON)
	PYTHONPATH=layers/core $(PYTHON) scripts/build_layer.py $(UV) "$(ARTIFACTS_DIR)/python"
