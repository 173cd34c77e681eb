name: Release
on:
  push:
    tags: ["v*"]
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
      - run: rustup update stable
      - run: cli/package/release "$GITHUB_REF_NAME"
      - run: sudo cli/package/test target/release-files
      - uses: actions/upload-artifact@v4
        with: { name: "release-${{ matrix.runner }}", path: target/release-files, if-no-files-found: error }

  publish:
    needs: [test, build]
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
