# The Python and JavaScript SDKs, and the projects that `penstock new` makes.
# Needs Python 3.11 with venv and Node.js 20.19, or newer ones, and installs all else.

.PHONY: test-plugins lint-sdks lint-python lint-js python-tools

TOOLS := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/penstock/python-tools
PYTHON_TESTS := tests/servers
PYTHON_CODE := guest-sdk/python $(wildcard guest-sdk/templates/python/*/) tests/plugins/probes
JS_CODE := guest-sdk/js guest-sdk/templates/js tests/plugins/probes tests/console host/src/console/web
JS_TOOLS := guest-sdk/js/node_modules
WORLDS := declared-source declared-transform declared-transactional-sink declared-handler

test-plugins: toolchain
	cd guest-sdk/python && python3 -B -m unittest discover tests
	cd guest-sdk/js && node --test
	cargo test --locked --test plugins -- --show-output

lint-sdks: lint-python lint-js

python-tools:
	cmp -s guest-sdk/python/requirements-lint.txt "$(TOOLS)/installed" || { \
	    python3 -m venv --clear "$(TOOLS)" && \
	    "$(TOOLS)/bin/pip" install --quiet -r guest-sdk/python/requirements-lint.txt && \
	    cp guest-sdk/python/requirements-lint.txt "$(TOOLS)/installed"; }

# Each template has a module named plugin, so mypy takes them one at a time.
lint-python: python-tools
	"$(TOOLS)/bin/ruff" format --no-cache --config guest-sdk/python/ruff.toml --check $(PYTHON_CODE) $(PYTHON_TESTS)
	"$(TOOLS)/bin/ruff" check --no-cache --config guest-sdk/python/ruff.toml $(PYTHON_CODE) $(PYTHON_TESTS)
	rm -rf "$(TOOLS)/bindings"
	"$(TOOLS)/bin/componentize-py" -d wit $(WORLDS:%=-w %-plugin) -w tls-client \
	    bindings "$(TOOLS)/bindings"
	for code in $(PYTHON_CODE); do \
	    MYPYPATH="guest-sdk/python:$(TOOLS)/bindings" "$(TOOLS)/bin/mypy" --strict \
	        --follow-imports=silent --cache-dir "$(TOOLS)/mypy" $$code || exit 1; \
	done

lint-js: $(JS_TOOLS)/.package-lock.json
	$(JS_TOOLS)/.bin/prettier --print-width 100 --check $(JS_CODE)
	$(JS_TOOLS)/.bin/eslint --config guest-sdk/js/eslint.config.js $(JS_CODE)
	$(JS_TOOLS)/.bin/tsc --project guest-sdk/js
	$(JS_TOOLS)/.bin/tsc --project host/src/console/web

$(JS_TOOLS)/.package-lock.json: guest-sdk/js/package-lock.json
	cd guest-sdk/js && npm ci --include=dev --no-audit --no-fund
