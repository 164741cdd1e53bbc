# The console's page, in Chromium. Needs Node.js 20.19, and on Debian installs the browser.

.PHONY: test-console

test-console: toolchain
	bash -c '. tests/servers/common.sh && need chromium chromium'
	cd tests/console && npm ci --include=dev --no-audit --no-fund
	cargo build --locked --target-dir "$(TARGET_DIR)"
	cd tests/console && CHROMIUM="$$(command -v chromium)" PENSTOCK="$(TARGET_DIR)/debug/penstock" \
	    PENSTOCK_CACHE="$(TARGET_DIR)/tmp/compiled" node --test
