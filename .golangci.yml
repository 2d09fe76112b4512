version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - gocritic
    - misspell
    - nilerr
    - revive
    - testifylint
    - unconvert
    - usetesting
  settings:
    testifylint:
      disable:
        - require-error # a test may go on after a wrong error, to report more
formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/tiercache/tiercache
