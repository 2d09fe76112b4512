# The server that tests start: any redis-server or valkey-server.
export REDIS_SERVER ?= redis-server
DURATION ?= 1m
SEED ?= 0
# A folder with web12.trace.xz and orm-busy.trace.xz: see docs/performance.md.
TRACES ?=

GOLANGCI_LINT_VERSION := v2.15.0
GOLANGCI_LINT := $(CURDIR)/.tools/$(GOLANGCI_LINT_VERSION)/golangci-lint
MODULE := github.com/tiercache/tiercache
# The modules beside the root one. bench has no tests.
MODULES := $(patsubst %/go.mod,%,$(wildcard contrib/*/go.mod docs/*/go.mod internal/*/go.mod))

# Dependencies compile in half the time without inlining. The standard library and this
# project keep it, since tests count allocations. The flags are in the environment so that
# the programs which tests build find the same packages compiled.
GO := GOFLAGS="$$GOFLAGS -race '-gcflags=all=-dwarf=false -l' -gcflags=std=-dwarf=false -gcflags=$(MODULE)/...=-dwarf=false" go
COMPILE := list -test -export ./... >/dev/null
# `make lint` does the vetting.
TEST := test -vet=off -count=1 -p 1 -parallel 6 -timeout 5m
export GORACE := atexit_sleep_ms=0

.PHONY: test test-tier test-root test-modules compile-root compile-modules
.PHONY: lint check-install soak mutants fuzz bench redis servers

# Two packages run at a time and no more, since some tests check how long a read was held
# up. They spend much of their time waiting, and the other modules compile meanwhile.
test:
	@$(MAKE) --no-print-directory --keep-going --jobs 4 test-tier test-root test-modules

test-tier: redis compile-root
	@$(GO) $(TEST) ./tier/...
	go test -vet=off -count=1 ./l1

test-root: redis compile-root
	@$(GO) $(TEST) $$(go list ./... | grep -v '^$(MODULE)/tier')

test-modules: servers compile-modules test-root
	@failed=0; for m in $(MODULES); do $(GO) -C $$m $(TEST) ./... || failed=1; done; exit $$failed

compile-root:
	@$(GO) $(COMPILE)

compile-modules: compile-root
	@set -e; for m in $(MODULES); do nice -n 19 env $(GO) -C $$m $(COMPILE); done

lint: $(GOLANGCI_LINT)
	@set -e; for m in . $(MODULES) bench; do (cd $$m && go vet ./... && $(GOLANGCI_LINT) run ./...); done

check-install:
	.ci/check-install

soak: redis
	go test -count=1 -v -timeout 0 ./internal/history -duration $(DURATION) -seed $(SEED)

mutants: redis
	internal/history/mutants

fuzz:
	@set -e; for p in $$(git grep -l '^func Fuzz' -- '*_test.go' | xargs -n 1 dirname | sort -u); do \
		go -C $$p test -run '^$$' -fuzz . -fuzztime $(DURATION); \
	done

bench: redis
	go -C bench run . -traces '$(abspath $(TRACES))' -docs ../docs >bench/results.txt

redis:
	@.ci/need $(REDIS_SERVER) redis-server redis

# After redis, since only one apt-get can run at a time.
servers: redis
	@.ci/need prometheus prometheus prometheus
	@.ci/need promtool prometheus prometheus
	@.ci/need initdb postgresql postgresql

$(GOLANGCI_LINT):
	GOBIN=$(dir $@) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)
