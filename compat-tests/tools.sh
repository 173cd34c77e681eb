#!/bin/sh
# Sourced from the repository's root. Puts JDK 8, Maven, Go, Node and promtool at hand, fetching those that are missing into
# target/compat.
out=$PWD/target/compat
mkdir -p "$out"
PATH=$out/maven/bin:$out/go/bin:$out/node/bin:$out/prometheus/usr/bin:$PATH

fail() {
    echo "error: $*" >&2
    exit 1
}

has() {
    command -v "$1" >/dev/null
}

as_root=
[ "$(id -u)" = 0 ] || as_root=sudo

install_system_packages() {
    echo "installing $*" >&2
    if has apt-get; then
        $as_root apt-get update -qq
        $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qqy --no-install-recommends "$@" >&2
    elif has dnf; then
        $as_root dnf install -qy "$@" >&2
    else
        fail "install $* with your package manager, and run this again"
    fi
}

# Installs the Python package $2 into target/compat/python, or the folder $3 beside that, unless its module $1 is there.
pip_install() {
    venv=$out/${3:-python}
    if ! "$venv/bin/python" -c "import $1" 2>/dev/null; then
        python3 -c 'import ensurepip' 2>/dev/null || install_system_packages python3-venv
        python3 -m venv "$venv"
        "$venv/bin/pip" install -q --disable-pip-version-check --only-binary :all: "$2"
    fi
}

# Installs the conda-forge package $2 into target/compat/$1.
fetch() {
    echo "fetching $2" >&2
    rm -rf "${out:?}/$1"
    if conda=$(command -v micromamba || command -v mamba || command -v conda); then
        "$conda" create -y -q -p "$out/$1" --override-channels -c conda-forge "$2" >&2
        return
    fi
    # The conda project's own library does the same from Python.
    pip_install rattler 'py-rattler==0.30.*'
    "$out/python/bin/python" -c '
import asyncio, sys, rattler
solving = rattler.solve(["conda-forge"], [sys.argv[2]], virtual_packages=rattler.VirtualPackage.detect())
asyncio.run(rattler.install(asyncio.run(solving), sys.argv[1], show_progress=False))' "$out/$1" "$2"
}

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

# The original was made for JDK 8.
if [ -n "${JDK8_HOME:-}" ]; then
    ln -sfn "$JDK8_HOME" "$out/jdk8"
elif [ ! -x "$out/jdk8/bin/javac" ]; then
    fetch jdk8 openjdk=8
fi
"$out/jdk8/bin/javac" -version 2>&1 | grep -q ' 1\.8\.' || fail "$out/jdk8 is not a JDK 8"

has mvn || fetch maven maven
for tool in openssl curl; do
    has $tool || install_system_packages $tool
done
has promtool || fetch_promtool
# From 1.21 on, Go fetches the toolchain that go.mod asks for.
go version 2>/dev/null | grep -Eq ' go1\.(2[1-9]|[3-9][0-9])' || fetch go go-nocgo
has npm || fetch node nodejs
hash -r
