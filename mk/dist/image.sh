#!/bin/bash
# image.sh TREE NAME ARCHIVE: writes an OCI image of one layer, which holds the tarball's tree, glibc
# and a few data files. manifest.json makes it an archive for `docker load` too.
set -euo pipefail

tree=$1
name=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root
mkdir -p "$root"/{usr/local,etc,run/perfd,var/lib/perfd} "$work/image/blobs/sha256"
install -d -m 1777 "$root"/{tmp,var/tmp}

cp -r "$tree"/{bin,sbin,libexec,share} "$root/usr/local"
cp -r "$tree/etc/perfd" "$root/etc"
dpkg-query --listfiles libc6 | grep -E '^/lib.*\.so' | xargs cp -P --parents -t "$root"
cp -a --parents /usr/lib/locale/C.UTF-8 /lib/terminfo /usr/share/zoneinfo \
    /etc/ssl/certs/ca-certificates.crt /usr/share/doc/{libc6,ca-certificates}/copyright "$root"
rm -r "$root"/usr/share/zoneinfo/{posix,right}
dpkg-query --show libc6 ca-certificates ncurses-base tzdata \
    >>"$root/usr/local/share/doc/perfd/licenses/PACKAGES"
# Without user namespaces this is a UID of the host, so it is one that hosts don't give out.
printf '%s\n' root:x:0:0::/:/sbin/nologin perfd-worker:x:65530:65530::/:/sbin/nologin \
    >"$root/etc/passwd"
printf '%s\n' root:x:0: perfd-worker:x:65530: >"$root/etc/group"
printf '%s\n' 'passwd: files' 'group: files' 'hosts: files dns' >"$root/etc/nsswitch.conf"

digest() { sha256sum "$1" | cut -d' ' -f1; }

# store FILE TYPE: makes it a blob, and prints the members of its descriptor.
store() {
    cp "$1" "$work/image/blobs/sha256/$(digest "$1")"
    printf '"mediaType": "application/vnd.oci.image.%s", "digest": "sha256:%s", "size": %s' \
        "$2" "$(digest "$1")" "$(stat -c %s "$1")"
}

cd "$work"
tar -cf layer.tar --sort=name --owner=0 --group=0 --numeric-owner -C root .
gzip -kn layer.tar
cat >config <<END
{"architecture": "$(dpkg --print-architecture)", "os": "linux", "created": "$(date -u +%FT%TZ)",
 "config": {"Env": ["PATH=/usr/local/sbin:/usr/local/bin"], "Cmd": ["perfd"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(digest layer.tar)"]}}
END
cat >manifest <<END
{"schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json",
 "config": {$(store config config.v1+json)},
 "layers": [{$(store layer.tar.gz layer.v1.tar+gzip)}]}
END
cat >image/index.json <<END
{"schemaVersion": 2, "manifests": [{$(store manifest manifest.v1+json),
 "annotations": {"io.containerd.image.name": "$name", "org.opencontainers.image.ref.name": "$name"}}]}
END
cat >image/manifest.json <<END
[{"Config": "blobs/sha256/$(digest config)", "RepoTags": ["$name"],
  "Layers": ["blobs/sha256/$(digest layer.tar.gz)"]}]
END
echo '{"imageLayoutVersion": "1.0.0"}' >image/oci-layout
tar -cf "$3" --sort=name --owner=0 --group=0 -C image oci-layout index.json manifest.json blobs
