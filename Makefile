PYTHON ?= python3.15
IMAGES ?= ../shared/images
PAINTINGS ?= $(wildcard ../shared/images/paintings)
# An email address or URL for the User-Agent of downloads. Only the command line sets it.
export CONTACT :=
# Replaces the address of Wikimedia Commons, for a mirror or a test.
COMMONS_URL :=
FIGURES := figures
BIN := .venv/bin
LOWEST := build/lowest
PIP_FLAGS := --quiet --only-binary :all:
PAINTINGS_DIR := $(or $(PAINTINGS),paintings)

.PHONY: demo test lint test-bounds test-browser test-lowest test-platforms corpus bench paintings figures pictures bytecode clean
.DELETE_ON_ERROR:

demo: bytecode
	mkdir -p build
	$(BIN)/quantize sample_images/coffee.png --k 4 -o build/coffee-k4.png --report build/coffee-k4.html

test: lint .venv/test
	$(BIN)/pytest --numprocesses auto
	$(MAKE) test-bounds

lint: .venv/test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

# Reruns the tests that call kernels, with Numba's bounds checking.
test-bounds: .venv/test
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest $(addprefix tests/,api cluster color measure palette remap search rate_distortion formats reports)

test-browser: .venv/test .venv/browser
	$(BIN)/pytest -m browser

# Runs the tests with the lowest version of each dependency that pyproject.toml allows.
test-lowest: $(LOWEST)/installed
	$(LOWEST)/bin/pytest --numprocesses auto

# Compares output bytes with Linux ARM and Windows. ONLY=arm or ONLY=windows selects one.
test-platforms: .venv/installed
	$(BIN)/python -m scripts.platforms $(ONLY)

corpus: .venv/test
	$(BIN)/python -m scripts.corpus "$(IMAGES)"

bench: bytecode .venv/bench
	$(BIN)/python -m benchmarks "$(IMAGES)" $(ONLY)

# Make splits names at spaces, so those in PAINTINGS_DIR are escaped.
painting_path = $(subst $() ,\ ,$(PAINTINGS_DIR))/$(1).jpg
has_painting = $(wildcard $(call painting_path,$(1)))
figure_paths = $(foreach name,$(1),$(FIGURES)/$(name).pdf $(FIGURES)/$(name).png)
TABLES := $(FIGURES)/distortions.tex $(FIGURES)/distortions.csv
MONA_LISA := $(call painting_path,mona_lisa)
GRANDE_JATTE := $(call painting_path,grande_jatte)
NGC4414 := $(call painting_path,ngc4414)
MISSING_PAINTINGS := $(strip $(foreach name,mona_lisa grande_jatte ngc4414,$(if $(call has_painting,$(name)),,$(name))))
FETCH = $(BIN)/python -m scripts.paintings "$(PAINTINGS_DIR)" --contact="$$CONTACT" \
	$(if $(PAINTINGS),--offline) $(if $(COMMONS_URL),--base-url="$(COMMONS_URL)")
SOURCES := .venv/installed $(shell find quantize -name '*.py')
SCRIPT_SOURCES := $(SOURCES) $(wildcard scripts/figures/*.*)

# The figures of one Lloyd run show the Mona Lisa, or else a sample. A change of stamp redraws them.
LLOYD_FIGURES := $(call figure_paths,steps cost sweep) $(FIGURES)/lloyd.gif
ifneq ($(call has_painting,mona_lisa),)
LLOYD_IMAGE := $(MONA_LISA)
LLOYD_TITLE := Lloyd's algorithm on the Mona Lisa
LLOYD_STAMP := $(FIGURES)/.source-painting
else
LLOYD_IMAGE := sample_images/coffee.png
LLOYD_TITLE := Lloyd's algorithm on a photograph of coffee
LLOYD_STAMP := $(FIGURES)/.source-sample
endif

# These two targets draw the figures whose images exist, download missing images, and rerun make.
paintings: $(if $(MISSING_PAINTINGS),.venv/installed,$(call figure_paths,paintings ngc4414) $(TABLES))
ifneq ($(MISSING_PAINTINGS),)
	@$(FETCH)
	@$(MAKE) paintings
endif

figures: $(call figure_paths,segments tie seeding minima moons failures elbow \
	$(if $(and $(call has_painting,mona_lisa),$(call has_painting,grande_jatte)),paintings) \
	$(if $(call has_painting,ngc4414),ngc4414)) $(if $(MISSING_PAINTINGS),,$(TABLES)) \
	$(if $(and $(filter mona_lisa,$(MISSING_PAINTINGS)),$(FETCH)),,$(LLOYD_FIGURES))
ifneq ($(and $(MISSING_PAINTINGS),$(FETCH)),)
	@$(FETCH) || true
	@$(MAKE) --silent figures FETCH=
endif

$(call figure_paths,paintings): $(MONA_LISA) $(GRANDE_JATTE) $(SOURCES)
	$(BIN)/quantize figure $(MONA_LISA) $(GRANDE_JATTE) --k 2,4,10 -o $@ \
		--title "Leonardo da Vinci, Mona Lisa" --title "Georges Seurat, A Sunday on La Grande Jatte"

$(call figure_paths,ngc4414): $(NGC4414) $(SOURCES)
	$(BIN)/quantize figure $(NGC4414) --k 2,4,10 --title "The galaxy NGC 4414" -o $@

$(TABLES): $(MONA_LISA) $(GRANDE_JATTE) $(NGC4414) $(SOURCES)
	$(BIN)/quantize sweep $(MONA_LISA) $(GRANDE_JATTE) $(NGC4414) --k 2,4,10 --seed 0-9 \
		--baseline median-cut,octree --quiet --report $@

$(LLOYD_FIGURES): $(LLOYD_IMAGE) $(LLOYD_STAMP) $(SOURCES)

$(LLOYD_STAMP):
	@mkdir -p $(FIGURES) && rm -f $(FIGURES)/.source-* && touch $@

$(call figure_paths,steps):
	$(BIN)/quantize figure $(LLOYD_IMAGE) --k 4 --init random --steps 0,1,2,last --cloud -o $@ \
		--title "$(LLOYD_TITLE), from four random pixels"

$(FIGURES)/lloyd.gif:
	$(BIN)/quantize figure $(LLOYD_IMAGE) --k 4 --init random --steps all --cloud -o $@ \
		--font-size 11 --title "$(LLOYD_TITLE), K = 4"

$(call figure_paths,cost): $(SCRIPT_SOURCES)
	$(BIN)/python -m scripts.figures $@ $(LLOYD_IMAGE)

$(call figure_paths,sweep):
	$(BIN)/quantize sweep $(LLOYD_IMAGE) --k 2-32 --quiet -o $@

$(call figure_paths,failures): .venv/figures

$(call figure_paths,segments tie seeding minima moons failures elbow): $(SCRIPT_SOURCES)
	$(BIN)/python -m scripts.figures $@

# Regenerates the images in the README and the manual.
pictures: bytecode
	$(BIN)/quantize figure sample_images/coffee.png --k 2,4,10 -o docs/coffee.png
	$(BIN)/python -m scripts.figures docs/methods.png sample_images/rocket.jpg
	$(BIN)/python -m scripts.figures docs/moons.png
	$(BIN)/python -m scripts.recipes

# An editable install is not byte-compiled. If Python cannot write bytecode, that adds 45 ms per run.
bytecode: .venv/installed
	@$(BIN)/python -m compileall -q quantize

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install $(PIP_FLAGS) --editable .
	touch $@

.venv/test: EXTRAS = --editable ".[heic,dask]"
.venv/test .venv/bench .venv/browser .venv/figures: .venv/%: .venv/installed
	$(BIN)/python -m pip install $(PIP_FLAGS) --group $* $(EXTRAS)
	touch $@

$(LOWEST)/installed: pyproject.toml scripts/lowest.py
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/python -m scripts.lowest > $(LOWEST)/constraints.txt
	$(LOWEST)/bin/python -m pip install $(PIP_FLAGS) --constraint $(LOWEST)/constraints.txt --group test --editable ".[heic,dask]"
	touch $@

clean:
	rm -rf .venv build dist figures
