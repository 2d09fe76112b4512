# The server that tests start: any redis-server or valkey-server.
export REDIS_SERVER ?= redis-server

GOLANGCI_LINT_VERSION := v2.15.0
GOLANGCI_LINT := $(CURDIR)/.tools/$(GOLANGCI_LINT_VERSION)/golangci-lint
MODULES := $(patsubst %/go.mod,%,$(shell find . -name go.mod -not -path './.*'))

.PHONY: test lint redis

# One package at a time: several tests measure how long a read was held up.
test: redis
	@set -e; for m in $(MODULES); do (cd $$m && go test -race -count=1 -p 1 -parallel 4 -timeout 9m ./...); done
	go test -count=1 ./l1

lint: $(GOLANGCI_LINT)
	@set -e; for m in $(MODULES); do (cd $$m && go vet ./... && $(GOLANGCI_LINT) run ./...); done

redis:
	@.ci/install-redis

$(GOLANGCI_LINT):
	GOBIN=$(dir $@) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)
