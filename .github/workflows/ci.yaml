name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    # Has Chromium, PostgreSQL, Node.js and conda. `make tools` fetches the rest.
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install micromamba
        run: |
          "$CONDA/bin/conda" create --quiet --yes --override-channels --channel conda-forge \
            --prefix "$RUNNER_TEMP/micromamba" micromamba
          sudo ln --symbolic "$RUNNER_TEMP/micromamba/bin/micromamba" /usr/local/bin/
      - run: .ci/run
