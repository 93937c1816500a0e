# build, test, demo and dist need only Go, and generate needs helm too. See docs/testing.md for the rest.

GO            ?= go
GOLANGCI_LINT ?= golangci-lint
RUFF          ?= ruff
MYPY          ?= mypy
SHELLCHECK    ?= shellcheck
# RUN is a regular expression that picks tests by name: make e2e RUN=Rotation
RUN           ?=
# PACKAGES are those that test and race run.
PACKAGES      ?= ./...
# SKIP is one that leaves end-to-end tests out.
SKIP          ?=
# CLOUDS are those of the lab that e2e runs against.
CLOUDS        ?= wire zed
# PLATFORMS are those that dist builds for, and VERSION replaces what git describes.
PLATFORMS     ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
# CLOUD is what bench runs against: sim or lab. SOAK is how long soak churns, and SEED repeats its choices.
CLOUD         ?= sim
SOAK          ?= 30m
SEED          ?= 1

.PHONY: build test race lint lint-scripts e2e conformance bench soak boot demo generate dist

build:
	$(GO) build -o bin/cleat ./cmd/cleat

# go vet is part of lint; here it would analyse every library a second time. Many tests wait for an API server, so
# more packages run at once than a small machine has cores.
test:
	$(GO) test -vet=off -p 4 -timeout 20m -run '$(value RUN)' $(PACKAGES)

# Each of these repeats a scenario hundreds of times, with a fault at another step. Under the race detector they would
# take longer than all other tests together. scrypt shares no memory, and is slow enough without the detector.
SWEEPS := CutAtEachWriteInTurn|AnswerIsLostInTurn|StraightAfterAnInterruptedOne|FromAnyMomentOfTheBuild
SWEEPS := $(SWEEPS)|InterruptedAtEveryEvent|EveryRequestMayFail|AFailureAtAnyWriteConvergesAndLeaksNothing
race:
	$(GO) test -vet=off -race -gcflags=golang.org/x/crypto/scrypt=-race=false -p 3 -timeout 30m \
		-run '$(value RUN)' -skip '$(SWEEPS)' $(PACKAGES)

# The linter's cache holds absolute paths. Shared with another checkout, it looks for nolint lines there.
lint:
	$(GO) vet -tags e2e ./...
	GOLANGCI_LINT_CACHE='$(CURDIR)/bin/lint-cache$(CURDIR)' $(GOLANGCI_LINT) run --allow-serial-runners ./...
	cd test/conformance && GOLANGCI_LINT_CACHE='$(CURDIR)/bin/lint-cache$(CURDIR)' $(GOLANGCI_LINT) run --allow-serial-runners

# The other scripts of the lab, and the servers' agent.py, are older than these checks.
WIRE      := test/lab/openstack.d/wire
BOOTSTRAP := internal/cluster/bootstrap
lint-scripts:
	$(RUFF) check --no-cache $(WIRE)
	$(RUFF) check --no-cache --extend-select ANN $(BOOTSTRAP)/receive_backup.py
	$(MYPY) --strict --cache-dir=/dev/null $(BOOTSTRAP)/receive_backup.py
	$(SHELLCHECK) $(BOOTSTRAP)/renew-certificates
	$(SHELLCHECK) --external-sources --source-path=SCRIPTDIR $(WIRE)/*.sh $(WIRE)/init $(WIRE)/amphora/* \
		test/lab/wire test/lab/openstack.d/zed.sh test/lab/sidecars/install test/lab/pod-network test/e2e/testdata/mount-without-iso9660 \
		test/boot/look test/boot/preload test/boot/testdata/netpol test/lab/site test/conformance/run

e2e:
	GO='$(GO)' CLOUDS='$(CLOUDS)' test/e2e/run '$(value RUN)' '$(value SKIP)'

conformance:
	GO='$(GO)' test/conformance/run '$(value RUN)'

bench:
	GO='$(GO)' test/bench/run '$(CLOUD)' '$(value RUN)'

soak:
	mkdir -p bin/soak
	$(GO) test -vet=off -race -count=1 -timeout 0 -v -artifacts -outputdir bin/soak ./test/soak -soak '$(SOAK)' -seed '$(SEED)'

boot:
	GO='$(GO)' test/boot/run '$(value RUN)'

demo: build
	bin/cleat demo $(FLAGS)

dist:
	GO='$(GO)' deploy/release $(PLATFORMS)

generate:
	$(GO) test ./internal/config ./internal/lb/service -run ReferenceIsCurrent -update
	deploy/generate
