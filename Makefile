# build, test, demo and generate need only Go. See docs/testing.md for the rest.

GO            ?= go
GOLANGCI_LINT ?= golangci-lint
# RUN is a regular expression that picks tests by name: make e2e RUN=Rotation
RUN           ?=

.PHONY: build test lint e2e demo generate

build:
	$(GO) build -o bin/cleat ./cmd/cleat

test:
	$(GO) test -timeout 20m -run '$(value RUN)' ./...

lint:
	$(GO) vet -tags e2e ./...
	$(GOLANGCI_LINT) run --allow-serial-runners ./...

e2e:
	GO='$(GO)' test/e2e/run '$(value RUN)'

demo: build
	bin/cleat demo $(FLAGS)

generate:
	$(GO) test ./internal/config ./internal/lb/spec -run ReferenceIsCurrent -update
