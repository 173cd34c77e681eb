name: Release
on:
  push:
    tags: ["v*"]
  # A run by hand on a branch builds and tests everything, and publishes nothing.
  workflow_dispatch:
permissions:
  contents: read
jobs:
  test:
    uses: ./.github/workflows/ci.yml

  build:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-java@v4
        with: { distribution: temurin, java-version: "8" }
      - run: rustup update stable
      - run: JDK8_HOME="$JAVA_HOME" cli/package/release "$TAG"
        env:
          TAG: ${{ github.ref_type == 'tag' && github.ref_name || '' }}
      - run: sudo cli/package/test target/release-files
      - uses: actions/upload-artifact@v4
        with: { name: "release-${{ matrix.runner }}", path: target/release-files, if-no-files-found: error }

  publish:
    needs: [test, build]
    if: github.ref_type == 'tag'
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: { pattern: "release-*", merge-multiple: true, path: files }
      - run: helm package docker/chart --destination files
      - run: sha256sum -- * >SHA256SUMS
        working-directory: files
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes files/*
        env:
          GH_TOKEN: ${{ github.token }}
