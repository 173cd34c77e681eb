#!/bin/sh
# Sourced from the repository's root. Puts the tests' tools at hand: JDK 8, Maven, Go, Node and promtool.
. compat-tests/fetch.sh
PATH=$out/go/bin:$out/prometheus/usr/bin:$PATH

# Debian's package is only unpacked, since installing it would start a Prometheus server.
fetch_promtool() {
    has apt-get || { install_system_packages prometheus && return; }
    echo "fetching promtool" >&2
    apt-cache show prometheus >/dev/null 2>&1 || $as_root apt-get update -qq
    package=prometheus
    ! apt-cache show promtool >/dev/null 2>&1 || package=promtool
    mkdir -p "$out/prometheus"
    (cd "$out/prometheus" && apt-get download -qq "$package" && dpkg-deb -x ./*.deb . && rm ./*.deb) >&2
}

has cargo || fail "Rust is missing; install it from https://rustup.rs"
need_jdk8
need mvn maven
for tool in openssl curl; do
    has $tool || install_system_packages $tool
done
has promtool || fetch_promtool
# From 1.21 on, Go fetches the toolchain that go.mod asks for.
go version 2>/dev/null | grep -Eq ' go1\.(2[1-9]|[3-9][0-9])' || fetch go go-nocgo
need npm nodejs
hash -r
