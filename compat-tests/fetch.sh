#!/bin/sh
# Sourced from the repository's root. These functions fetch tools that are missing, where they can into target/compat.
out=$PWD/target/compat
mkdir -p "$out"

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

# Installs the Python packages $2 into target/compat/python, or the folder $3 beside that, unless the module $1 is there.
pip_install() {
    venv=$out/${3:-python}
    if ! "$venv/bin/python" -c "import $1" 2>/dev/null; then
        python3 -c 'import ensurepip' 2>/dev/null || install_system_packages python3-venv
        python3 -m venv "$venv"
        echo "$2" | xargs "$venv/bin/pip" install -q --disable-pip-version-check --only-binary :all: >&2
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

# Puts the program $1 on the PATH, from the conda-forge package $2 if it is missing.
need() {
    PATH=$out/$1/bin:$PATH
    has "$1" || fetch "$1" "$2"
}

# The original was made for JDK 8, and the signing jar is compiled for Java 6, which later JDKs refuse.
need_jdk8() {
    if [ -n "${JDK8_HOME:-}" ]; then
        ln -sfn "$JDK8_HOME" "$out/jdk8"
    elif [ ! -x "$out/jdk8/bin/javac" ]; then
        fetch jdk8 openjdk=8
    fi
    "$out/jdk8/bin/javac" -version 2>&1 | grep -q ' 1\.8\.' || fail "$out/jdk8 is not a JDK 8"
}
