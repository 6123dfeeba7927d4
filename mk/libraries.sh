#!/bin/bash
# libraries.sh DIRECTORY: fills it with Debian 12's libbpf and Zydis, which need no newer glibc than
# 2.31. libbpf is static. Zydis is packaged only as a shared library, so that one is installed.
set -euo pipefail

mkdir -p "$1"/{lib,include/linux}
prefix=$(realpath "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# An apt of its own leaves the host's sources alone.
mkdir -p lists/partial
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]" \
    "${DEBIAN_MIRROR:-http://deb.debian.org/debian} bookworm main" >sources.list
apt=(apt-get -qq -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=-
    -o "Dir::State::Lists=$work/lists" -o Dir::State::Status=/dev/null -o "Dir::Cache=$work"
    -o "APT::Sandbox::User=$(id -un)")
"${apt[@]}" update
"${apt[@]}" download libbpf-dev libzycore-dev libzydis-dev libzydis4.0 linux-libc-dev
for package in *.deb; do
    dpkg-deb --extract "$package" .
done

cp -r usr/include/{bpf,Zycore,Zydis} "$prefix/include"
cp usr/include/linux/{bpf,btf}.h "$prefix/include/linux"
cp usr/lib/*/{libbpf.a,libZydis.so} "$prefix/lib"
cp usr/share/doc/libbpf-dev/copyright "$prefix/libbpf.copyright"
dpkg-deb --show libbpf-dev_*.deb >"$prefix/libbpf.version"

if [ "$(id -u)" = 0 ]; then
    dpkg --install libzydis4.0_*.deb
else
    sudo dpkg --install libzydis4.0_*.deb
fi
