# `sam build` runs this from the repository's root, whose Makefile installs uv and Python 3.13.
# `sam build --cached` watches only this folder, so inputs/ links to what else the layer is built from.
include Makefile

.PHONY: build-CoreLayer
build-CoreLayer: | $(PYTHON)
	PYTHONPATH=layers/core $(PYTHON) scripts/build_layer.py $(UV) "$(ARTIFACTS_DIR)/python"
