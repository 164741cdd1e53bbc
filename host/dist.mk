# The release archive, for the machine that builds it.

.PHONY: dist test-dist

PROFILE := release
TARGET_DIR = $(abspath $(or $(CARGO_TARGET_DIR),target))
BUILT = $(TARGET_DIR)/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))
DIST = $(BUILT)/dist
VERSION = $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
RELEASE = penstock-$(VERSION)-$(shell rustc -vV | sed -n 's/^host: //p')

dist: toolchain
	cargo build --locked --profile $(PROFILE) --target-dir "$(TARGET_DIR)"
	rm -rf "$(DIST)"
	mkdir -p "$(DIST)/$(RELEASE)"
	cp -R "$(BUILT)/penstock" LICENSE README.md CHANGELOG.md CONTRIBUTING.md docs "$(DIST)/$(RELEASE)"
	cd "$(DIST)" && tar -czf $(RELEASE).tar.gz --owner=0 --group=0 $(RELEASE) && rm -r $(RELEASE)
	@echo "$(DIST)/$(RELEASE).tar.gz"

# Unpacks the archive outside the checkout, and uses it as a new user would.
test-dist: PROFILE := dev
test-dist: dist
	set -e; folder=$$(mktemp -d); trap 'rm -r "$$folder"' EXIT; cd "$$folder"; \
	export PENSTOCK_CACHE="$$folder/cache"; \
	tar -xzf "$(DIST)/$(RELEASE).tar.gz"; \
	$(RELEASE)/penstock init orders; \
	$(RELEASE)/penstock run orders/orders.toml; \
	test $$(wc -l <orders/out/orders.jsonl) -eq 7; \
	$(RELEASE)/penstock new handler policy; \
	test -x policy/build
