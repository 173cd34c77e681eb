name: CI
on:
  push:
    branches: ["**"]
  pull_request:
  workflow_call:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with: { go-version: stable, cache: false }
      - uses: actions/setup-java@v4
        with: { distribution: temurin, java-version: "8" }
      - run: rustup update stable
      - name: Allow the namespaces that Chromium's sandbox needs
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: JDK8_HOME="$JAVA_HOME" .ci/run
      - uses: actions/upload-artifact@v4
        if: always()
        with: { name: junit, path: target/reports }
