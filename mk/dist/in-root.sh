#!/bin/bash
# in-root.sh OUTPUT ARGUMENT...: runs make in a Debian 11 root, which all checkouts share. There this
# checkout is read-only, and OUTPUT is the build directory.
set -euo pipefail
umask 022

output=$(realpath "$1")
shift
cache=${XDG_CACHE_HOME:-$HOME/.cache}/perfd/dist
root=$cache/root

enter() {
    # shellcheck disable=SC2016
    unshare --mount sh -ec '
        mount --bind -o ro . "$0/src"; mount --bind "$1" "$0/out"; mount -t proc proc "$0/proc"
        shift; exec chroot "$0" env -i -C /src PATH=/usr/sbin:/usr/bin:/sbin:/bin "$@"' \
        "$root" "$output" "$@"
}

# libraries.sh supplies libbpf and Zydis.
packages=$(grep -vE '^(#|clang$|libbpf|libzydis)' .ci/packages-build | paste -sd,)
packages+=,clang-16,ca-certificates,ncurses-base,tzdata
recipe="$packages $(sha256sum <mk/libraries.sh)"

mkdir -p "$cache"
exec 9>"$cache/lock"
flock 9
if [ "$(cat "$cache/recipe" 2>/dev/null)" != "$recipe" ]; then
    rm -rf "$cache/recipe" "$root"
    mmdebstrap --variant=apt --include="$packages" --dpkgopt=force-unsafe-io \
        --keyring=/usr/share/keyrings/debian-archive-keyring.gpg \
        bullseye "$root" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"}
    mkdir "$root"/{src,out}
    enter DEBIAN_MIRROR="${DEBIAN_MIRROR:-}" mk/libraries.sh /opt/libraries
    echo "$recipe" >"$cache/recipe"
fi

trap 'chown -hR --reference="$output" "$output"' EXIT
enter make -j"$(nproc)" BUILD=/out LIBRARIES=/opt/libraries BPF_CC=clang-16 "$@"
