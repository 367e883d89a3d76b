name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    # Debian has Chromium as a plain package.
    container: python:3.11-bookworm
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: astral-sh/setup-uv@v6
      - name: Add a Python that uses the other tracer
        run: |
          uv python install 3.12
          ln -s "$(uv python find 3.12)" /usr/local/bin/python3.12
      - run: .ci/run
