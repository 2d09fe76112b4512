# The server that tests start: any redis-server or valkey-server.
export REDIS_SERVER ?= redis-server
DURATION ?= 1m
SEED ?= 0
# A folder with web12.trace.xz and orm-busy.trace.xz: see docs/performance.md.
TRACES ?=

GOLANGCI_LINT_VERSION := v2.15.0
GOLANGCI_LINT := $(CURDIR)/.tools/$(GOLANGCI_LINT_VERSION)/golangci-lint
MODULES := . contrib/otel contrib/prometheus contrib/protobuf docs/catalogue

.PHONY: test lint check-install soak mutants fuzz bench redis prometheus

# Packages are compiled side by side, but run one at a time, since several tests check how
# long a read was held up. `make lint` does the vetting.
test: redis prometheus
	@set -e; for m in $(MODULES); do \
		go -C $$m list -race -test -export ./... >/dev/null; \
		go -C $$m test -race -vet=off -count=1 -p 1 -parallel 4 -timeout 9m ./...; \
	done
	go test -count=1 ./l1

lint: $(GOLANGCI_LINT)
	@set -e; for m in $(MODULES) bench; do (cd $$m && go vet ./... && $(GOLANGCI_LINT) run ./...); done

check-install:
	.ci/check-install

soak: redis
	go test -count=1 -v -timeout 0 ./internal/history -duration $(DURATION) -seed $(SEED)

mutants: redis
	internal/history/mutants

fuzz:
	@set -e; for p in xfetch invalidation codec; do go test -run '^$$' -fuzz . -fuzztime $(DURATION) ./$$p; done

bench: redis
	go -C bench run . -traces '$(abspath $(TRACES))' -docs ../docs >bench/results.txt
	go -C bench tool benchstat -col /lib results.txt

redis:
	@.ci/need $(REDIS_SERVER) redis-server redis

prometheus:
	@.ci/need prometheus prometheus prometheus
	@.ci/need promtool prometheus prometheus

$(GOLANGCI_LINT):
	GOBIN=$(dir $@) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)
