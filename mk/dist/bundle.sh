#!/bin/bash
# bundle.sh TREE LIBRARIES: adds to an installed tree each library that it needs but glibc, their
# licences, and the script that installs it.
set -euo pipefail

tree=$1
programs=("$tree"/{bin/*,sbin/*,libexec/perfd/*})
licenses=$tree/share/doc/perfd/licenses
mkdir -p "$tree/libexec/perfd/lib" "$licenses"

# libiberty and libbpf are linked statically.
packages=(libiberty-dev)
for library in $(ldd "${programs[@]}" | awk '$2 == "=>" { print $3 }' | sort -u); do
    file=$(realpath -e "$library")
    package=$(dpkg-query --search "*${file#/usr}" | cut -d: -f1)
    if [ "$package" != libc6 ]; then
        install -m 644 "$file" "$tree/libexec/perfd/lib/${library##*/}"
        packages+=("$package")
    fi
done

for package in "${packages[@]}"; do
    cp "/usr/share/doc/$package/copyright" "$licenses/$package"
done
cp "$2/libbpf.copyright" "$licenses/libbpf-dev"
cp -rL /usr/share/common-licenses "$licenses"
{
    echo "# These Debian packages are bundled unchanged. https://snapshot.debian.org has their sources."
    dpkg-query --show "${packages[@]}" | sort -u - "$2/libbpf.version"
} >"$licenses/PACKAGES"

strip --strip-debug "${programs[@]}"
install -m 755 mk/dist/install "$tree"
install -m 644 mk/dist/README "$tree"
