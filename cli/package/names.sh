# shellcheck shell=sh disable=SC2034
# Sourced from the repository's root. Names the files of a release, for the architecture in ARCH or else this host's.
version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
arch=${ARCH:-$(uname -m)}
case $arch in
    x86_64) debian_arch=amd64 ;;
    aarch64) debian_arch=arm64 ;;
    *) echo "error: packages are made for x86_64 and aarch64, not for $arch" >&2 && exit 1 ;;
esac
tarball_name=retrorocket-$version-$arch.tar.gz
deb_name=retrorocket_${version}_$debian_arch.deb
image_name=retrorocket-image-$version-$arch.tar.gz
