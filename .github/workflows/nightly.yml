name: Nightly torch

on:
  schedule:
    - cron: "23 5 * * 1,4"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    container: python:3.13-bookworm
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: astral-sh/setup-uv@v6
      - name: Install the nightly, built for the CUDA that the latest release has
        run: |
          python -m venv .venv
          cuda=$(echo torch | uv pip compile --quiet - | sed -n 's/^cuda-toolkit==\([0-9]*\)\.\([0-9]*\).*/cu\1\2/p')
          .venv/bin/pip install --no-cache-dir --pre torch --index-url "https://download.pytorch.org/whl/nightly/$cuda"
      - run: make test
