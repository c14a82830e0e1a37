name: Checks

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  style:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - run: python -m pip install --editable ".[dev]"
      - run: git ls-files -z ':!sample_data' | xargs -0 check-added-large-files --enforce-all --maxkb=1000
      - run: ruff check
      - run: ruff format --check
      - run: mypy

  tests:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.13"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      # napari needs OpenGL: Xvfb on Linux, and Mesa on Windows.
      - uses: pyvista/setup-headless-display-action@v3
        with:
          qt: true
          pyvista: false
      - run: python -m pip install --editable ".[test]"
      - run: npe2 validate --imports napari-focus-fusion
      - run: python -m pytest -n auto
