name: checks
on: [push, pull_request]
permissions:
  contents: read
jobs:
  checks:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-latest, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 40
    container: python:3.15-trixie  # Debian packages Chromium itself
    steps:
      - uses: actions/checkout@v4
      - run: bash .ci/run

  # The other tests use POSIX signals, limits and file names.
  kernels:
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-latest, windows-latest]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - run: pip install -e ".[dev]"
      - run: pytest -q -n auto -m portable

  python-312:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    container: python:3.12-trixie
    steps:
      - uses: actions/checkout@v4
      - run: make test-312
