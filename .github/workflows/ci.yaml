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
      - name: Install micromamba, and the Helm that `make tools` would
        run: |
          "$CONDA/bin/conda" create --quiet --yes --override-channels --channel conda-forge \
            --prefix "$RUNNER_TEMP/tools" micromamba kubernetes-helm
          sudo ln --symbolic --force "$RUNNER_TEMP"/tools/bin/{micromamba,helm} /usr/local/bin/
      - run: .ci/run
