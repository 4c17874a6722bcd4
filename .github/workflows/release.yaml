name: Release

on:
  push:
    tags: ["v*"]

permissions: {}

defaults:
  run:
    shell: bash

jobs:
  test:
    uses: ./.github/workflows/ci.yaml
    permissions:
      contents: read

  package:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: read
    outputs:
      repository: ${{ steps.name.outputs.repository }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Name the image, in lower case as registries require
        id: name
        run: echo "repository=ghcr.io/${GITHUB_REPOSITORY,,}" >> "$GITHUB_OUTPUT"
      - run: .ci/package "$GITHUB_REF_NAME" "$REPOSITORY" dist
        env:
          REPOSITORY: ${{ steps.name.outputs.repository }}
      - uses: actions/upload-artifact@v6
        with:
          name: dist
          path: dist
          if-no-files-found: error

  registry:
    needs: [test, package]
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: read
      packages: write
    env:
      REPOSITORY: ${{ needs.package.outputs.repository }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v7
        with:
          name: dist
          path: dist
      - name: Build the image, and scan with it
        run: |
          image="$REPOSITORY:${GITHUB_REF_NAME#v}"
          docker build --tag "$image" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" .
          docker run --rm --interactive --network none "$image" scan - \
            < tests/scenarios/inline-policy/renamed.jsonl | grep role/orders-api
      - name: Push the image and the chart
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          docker push "$REPOSITORY:${GITHUB_REF_NAME#v}"
          helm push dist/*.tgz "oci://$REPOSITORY/charts"

  release:
    needs: registry
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          name: dist
          path: dist
      - name: Publish the wheel and the chart as a release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/*
