version: "2"

run:
  build-tags: [e2e]
  tests: true

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [cleat]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

linters:
  default: none
  enable:
    - bodyclose
    - depguard
    - errcheck
    - errorlint
    - funlen
    - gochecknoinits
    - gocognit
    - gocritic
    - godox
    - gosec
    - govet
    - ineffassign
    - lll
    - misspell
    - nolintlint
    - revive
    - staticcheck
    - unparam
    - unused

  exclusions:
    presets: [std-error-handling] # Close, Flush and printing
    rules:
      # Tests hold made-up secrets, run programs, and keep long tables.
      - path: (_test\.go$|^test/)
        linters: [gosec, funlen, unparam]

  settings:
    funlen:
      lines: 90
      statements: 60
      ignore-comments: true
    gocognit:
      min-complexity: 15
    lll:
      line-length: 120
    gosec:
      excludes:
        - G104 # errcheck's job
    nolintlint:
      allow-unused: true
      require-explanation: true
      require-specific: true
    revive:
      enable-default-rules: true
      rules:
        - name: context-as-argument
          arguments: [{ allowTypesBefore: "*testing.T,testing.TB" }]
        - name: file-length-limit
          arguments: [{ max: 500 }]
        - name: exported
          arguments: [disableChecksOnMethods]
        - name: deep-exit

    # Imports point down the layers of docs/architecture.md. Each rule lists the cleat packages that a
    # layer may import. Tests are free, so that any of them can use the simulator.
    depguard:
      rules:
        main:
          files: ["**/cmd/**"]
          list-mode: lax
          deny: &others
            - pkg: cleat/
              desc: imports point down the layers; see .golangci.yml
          allow: [cleat/internal/cli]
        controller:
          files: ["**/internal/controller/**", "!$test"]
          list-mode: lax
          deny: *others
          allow: [cleat/internal/controller, cleat/internal/logging, cleat/internal/expiry,
            cleat/internal/checkup, cleat/internal/node, cleat/internal/route,
            cleat/internal/lb, cleat/internal/volume, cleat/internal/firewall, cleat/internal/inventory,
            cleat/internal/openstack, cleat/internal/config, cleat/internal/metadata, cleat/internal/clip,
            cleat/internal/fault, cleat/internal/graph, cleat/internal/keylock, cleat/internal/sleep, cleat/internal/table,
            cleat/internal/diff, cleat/internal/release, cleat/internal/routed]
        csi:
          files: ["**/internal/csi/**", "!$test"]
          list-mode: lax
          deny: *others
          allow: [cleat/internal/csi, cleat/internal/checkup, cleat/internal/node, cleat/internal/route,
            cleat/internal/lb, cleat/internal/volume, cleat/internal/firewall, cleat/internal/inventory,
            cleat/internal/openstack, cleat/internal/config, cleat/internal/metadata, cleat/internal/clip,
            cleat/internal/fault, cleat/internal/graph, cleat/internal/keylock, cleat/internal/sleep, cleat/internal/table,
            cleat/internal/release]
        cluster:
          files: ["**/internal/cluster/**", "!$test"]
          list-mode: lax
          deny: *others
          allow: [cleat/deploy, cleat/internal/cluster, cleat/internal/node, cleat/internal/route, cleat/internal/lb,
            cleat/internal/volume, cleat/internal/firewall, cleat/internal/inventory, cleat/internal/openstack,
            cleat/internal/config, cleat/internal/metadata, cleat/internal/clip, cleat/internal/fault,
            cleat/internal/graph, cleat/internal/keylock, cleat/internal/sleep, cleat/internal/table,
            cleat/internal/diff, cleat/internal/expiry]
        doctor:
          files: ["**/internal/doctor/**", "!$test"]
          list-mode: lax
          deny: *others
          allow: [cleat/internal/doctor, cleat/internal/checkup, cleat/internal/installed, cleat/internal/migrate,
            cleat/internal/expiry, cleat/internal/routed, cleat/internal/node, cleat/internal/route,
            cleat/internal/lb, cleat/internal/volume, cleat/internal/firewall, cleat/internal/inventory,
            cleat/internal/openstack, cleat/internal/config, cleat/internal/metadata, cleat/internal/clip,
            cleat/internal/fault, cleat/internal/graph, cleat/internal/keylock, cleat/internal/sleep, cleat/internal/table]
        holdings:
          files: ["**/internal/holdings/**", "!$test"]
          list-mode: lax
          deny: *others
          allow: [cleat/internal/checkup, cleat/internal/installed, cleat/internal/orphan, cleat/internal/node,
            cleat/internal/route, cleat/internal/lb, cleat/internal/volume, cleat/internal/firewall,
            cleat/internal/inventory, cleat/internal/openstack, cleat/internal/config, cleat/internal/fault,
            cleat/internal/table, cleat/internal/routed]
        demo:
          files: ["**/internal/demo/**", "!$test"]
          list-mode: lax
          deny: *others
          allow: [cleat/internal/demo, cleat/internal/sim, cleat/internal/localkube, cleat/internal/node,
            cleat/internal/route, cleat/internal/lb, cleat/internal/volume, cleat/internal/firewall,
            cleat/internal/inventory, cleat/internal/openstack, cleat/internal/config, cleat/internal/metadata,
            cleat/internal/clip, cleat/internal/fault, cleat/internal/graph, cleat/internal/keylock, cleat/internal/sleep, cleat/internal/table]
        checkup:
          files: ["**/internal/checkup/**", "!$test"]
          list-mode: lax
          deny: *others
          allow: [cleat/internal/checkup, cleat/internal/node, cleat/internal/route, cleat/internal/lb,
            cleat/internal/volume, cleat/internal/firewall, cleat/internal/inventory, cleat/internal/openstack,
            cleat/internal/config, cleat/internal/metadata, cleat/internal/clip, cleat/internal/fault,
            cleat/internal/graph, cleat/internal/keylock, cleat/internal/sleep, cleat/internal/table]
        migrate:
          files: ["**/internal/migrate/**", "!$test"]
          list-mode: lax
          deny: *others
          allow: [cleat/internal/installed, cleat/internal/config, cleat/internal/fault]
        routed:
          files: ["**/internal/routed/**", "!$test"]
          list-mode: lax
          deny: *others
          allow: [cleat/internal/lb, cleat/internal/config, cleat/internal/fault]
        decisions:
          files: ["**/internal/node/**", "**/internal/route/**", "**/internal/lb/**", "**/internal/volume/**",
            "**/internal/firewall/**", "**/internal/orphan/**", "!$test"]
          list-mode: lax
          deny: *others
          allow: [cleat/internal/orphan, cleat/internal/responder,
            cleat/internal/node, cleat/internal/route, cleat/internal/lb, cleat/internal/volume,
            cleat/internal/firewall, cleat/internal/inventory, cleat/internal/openstack, cleat/internal/config,
            cleat/internal/metadata, cleat/internal/clip, cleat/internal/fault, cleat/internal/graph,
            cleat/internal/keylock, cleat/internal/sleep, cleat/internal/table,
            cleat/internal/diff]
        inventory:
          files: ["**/internal/inventory/**", "!$test"]
          list-mode: lax
          deny: *others
          allow: [cleat/internal/inventory, cleat/internal/openstack, cleat/internal/config, cleat/internal/metadata,
            cleat/internal/clip, cleat/internal/fault, cleat/internal/graph, cleat/internal/keylock, cleat/internal/sleep, cleat/internal/table]
        openstack:
          files: ["**/internal/openstack/**", "!$test"]
          list-mode: lax
          deny: *others
          allow: [cleat/internal/openstack, cleat/internal/config, cleat/internal/metadata, cleat/internal/clip,
            cleat/internal/fault, cleat/internal/graph, cleat/internal/keylock, cleat/internal/sleep, cleat/internal/table]
        input:
          files: ["**/internal/config/**", "**/internal/metadata/**", "**/internal/installed/**", "!$test"]
          list-mode: lax
          deny: *others
          allow: [cleat/internal/config, cleat/internal/metadata, cleat/internal/clip, cleat/internal/fault,
            cleat/internal/graph, cleat/internal/keylock, cleat/internal/sleep, cleat/internal/table]
        base:
          files: ["**/internal/clip/**", "**/internal/fault/**", "**/internal/graph/**", "**/internal/sleep/**",
            "**/internal/keylock/**",
            "**/internal/table/**", "**/internal/diff/**", "**/internal/release/**", "**/internal/logging/**",
            "**/internal/expiry/**", "!$test"]
          list-mode: lax
          deny: *others
          allow: [cleat/internal/clip, cleat/internal/fault, cleat/internal/graph, cleat/internal/keylock, cleat/internal/sleep,
            cleat/internal/table]
        responder:
          files: ["**/internal/responder/**", "!$test"]
          list-mode: lax
          deny: *others
        localkube:
          files: ["**/internal/localkube/**", "!$test"]
          list-mode: lax
          deny: *others
          allow: [cleat/internal/localkube, cleat/internal/fault]
        sim:
          files: ["**/internal/sim/**", "!$test"]
          list-mode: lax
          deny:
            - pkg: cleat/
              desc: the simulator shares nothing with the client, or both would agree on a mistake
          allow: [cleat/internal/sim]
        model:
          files: ["**/internal/lb/model/**", "**/internal/lb/owner/**", "**/internal/lb/*.go", "!$test"]
          deny:
            - pkg: k8s.io/
              desc: only the front ends of load balancers know Kubernetes
            - pkg: cleat/internal/lb/service
              desc: the engine serves all front ends alike
        gophercloud:
          files: [$all, "!$test", "!**/internal/openstack/**", "!**/test/e2e/**", "!**/test/contract/**"]
          deny:
            - pkg: github.com/gophercloud
              desc: internal/openstack is the only way to the cloud
        controller-runtime:
          files: [$all]
          deny:
            - pkg: sigs.k8s.io/controller-runtime
              desc: importing it claims client-go's metrics and adds a flag; use internal/localkube
