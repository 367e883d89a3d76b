name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheels:
    strategy:
      matrix:
        machine: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.machine }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.10
            3.11
            3.12
            3.13
            3.14
      # One job builds them all, since the parts for each torch are compiled only once.
      - run: for python in python3.{10..14}; do make wheel PYTHON="$python"; done
      - name: Check the newest with no compiler
        run: |
          python3.14 -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install dist/*-cp314-*.whl torch
          CXX=none "$RUNNER_TEMP/venv/bin/memprof" doctor
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.machine }}
          path: dist/*.whl

  source:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: pipx run build --sdist
      - uses: actions/upload-artifact@v4
        with:
          name: source
          path: dist/*.tar.gz
